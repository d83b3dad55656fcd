#!{{bash}} -p
# rig's pre-tool hook. It sends its input and a NUL to rig, and reads "allow" or a refusal, which a NUL ends too.
# Exit code 2 refuses the call, and gives the model stderr. With any other, the agent would go on.
# With -p, bash takes no start-up file and no function from the environment.
trap '' PIPE
if { exec 3<>/dev/tcp/127.0.0.1/{{port}} && command -p cat >&3; } 2>/dev/null; then
    printf '\0' >&3 2>/dev/null
fi
# It waits longer than a question does, and gives up before the agent would go on without it.
IFS= read -r -d '' -t 630 answer 2>/dev/null <&3 ||
    answer='[rig] Refused: rig could not be reached to record this call (gate.error). Nothing ran.'
[[ $answer == allow ]] && exit 0
printf '%s\n' "$answer" >&2
exit 2
