# rig's pre-tool hook. It sends its input and a NUL to rig, and reads "allow" or a refusal, which a NUL ends too.
# Exit code 2 refuses the call, and gives the model stderr. With any other, the agent would go on.
trap '' PIPE
if { exec 3<>/dev/tcp/127.0.0.1/{{port}} && command -p cat >&3; } 2>/dev/null; then
    printf '\0' >&3 2>/dev/null
fi
IFS= read -r -d '' -t {{seconds}} answer 2>/dev/null <&3 || answer='{{unreachable}}'
[[ $answer == allow ]] && exit 0
printf '%s\n' "$answer" >&2
exit 2
