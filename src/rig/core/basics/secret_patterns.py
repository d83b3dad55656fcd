"""Regular expressions for what secrets look like. The group `value` is the part to hide.

They are kept as text, so that a start of rig compiles only those that it uses.
"""

from rig.core.basics.secret_names import NAME

# Development defaults. They protect nothing, and hiding them would blank ordinary words in commands and code.
PLACEHOLDER = (
    r"(?i)password|passwd|secret|change_?me|example|default|development|testing|localhost|docker|required|optional"
    r"|postgres(?:ql)?|mariadb|mongo(?:db)?|rabbitmq|elastic|django|laravel|wordpress|disabled|undefined"
)
# A value in single quotes, in double quotes, or bare. Hiding it must never hide a command too, so a bare value
# stops at shell syntax, and a quoted value with spaces may hold none.
# A quote that is followed by a space is taken for a closing one, as in `grep "token=" a "b"`.
_VALUE = (
    r"""(?P<value>(?<=')(?! )(?:[^'\s]{1,500}|[^'\n;&|`(]{1,500})(?=')"""
    r"""|(?<=")(?! )(?:[^"\s$`]{1,500}|[^"\n;&|$`]{1,500})(?<!\\)(?=")"""
    r"""|[^\s'"`$;&|<>(){}\[\],\\]{1,5000}+(?![(\[{]))"""
)
# Private keys, and the tokens of well-known services.
SHAPES = (
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?P<value>(?:[A-Za-z0-9+/=\r\n]|\\n){16,})",
    r"(?<![A-Za-z0-9])(?P<value>(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|[sr]k_(?:live|test)_|sk-|pypi-Ag"
    r"|(?:hf|npm)_(?=[A-Za-z0-9]{16})|AIza|ya29\.)(?=[\w-]{0,99}[0-9A-Z])[\w-]{16,}"
    r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,999}\.eyJ[\w.-]{8,})",
)
# scheme://user:VALUE@host
IN_URL = r"://[^\s/:@'\"]{0,200}:(?P<value>[^\s/'\"`$;|<>()]{1,500})@"
# The places in a command where a secret goes, whatever it looks like.
PLACES = (
    IN_URL,
    # Authorization: Bearer VALUE
    r"(?i)(?:\bbearer|authorization['\"]?:\s{0,9}['\"]?\w{1,20}) {1,9}(?P<value>[\w.~+/=-]{6,})",
    # TOKEN=VALUE, token = VALUE, "token": "VALUE"
    rf"(?i){NAME}(?:\\?['\"])?(?:=(?!=)| {{1,9}}=(?!=) {{0,9}}|: {{1,9}}|:(?=\\?['\"]))(?:\\?['\"])?{_VALUE}",
    # --password VALUE
    rf"(?i)(?:(?<!\S)--[\w-]{{0,40}}{NAME}|aws_secret_access_key|_authToken|\bsshpass -p)"
    rf" {{1,9}}(?![-=])['\"]?{_VALUE}",
    # curl -u user:VALUE
    rf"\s(?:-u|--user)[ =]?['\"]?[\w.@-]{{1,99}}:(?!\d+\s){_VALUE}",
    # mysql -pVALUE
    rf"\b(?:mysql\w{{0,9}}|mariadb|login)\b[^\n;&|]{{0,200}}?\s-p ?['\"]?{_VALUE}",
)
# A name and its value in a settings file: in double quotes, in single ones, or bare.
SETTING = r"""(?<![\w.-])([\w.-]++)['"]?[ \t]*+[=:][ \t]*+(?:"([^"\n]*+)"|'([^'\n]*+)'|([^\s'"][^\r\n]*+))"""
# A long word. The first three choices use up the names of settings, so that those are never taken for a `value`.
RANDOM = (
    r"(?m)^[ \t#]*+(?:export )?[\w.-]++(?=[ \t]*+=[^=\r\n]|: )|\b[A-Z0-9]++_[A-Z0-9_]++(?==)|\"[\w-]++\"(?=:)"
    r"|(?P<value>[\w+/-]{12,})"
)
# Where the password is in files that have no settings, by the end of the file's name.
BY_FILE = {"netrc": r"\bpassword\s+(\S+)", "pgpass": r"(?m)^(?:[^:\n]*+:){4}([^\r\n]+)"}
