# bash completion for servemem. The words come from the command itself.
_servemem() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} servemem=${COMP_WORDS[0]} words=
    if ((COMP_CWORD == 1)); then
        words=$("$servemem" --help | sed -n 's/^  \([a-z]*\)  .*/\1/p')
    elif [[ $previous == --gpu ]]; then
        words=$("$servemem" list gpus | sed 's/  .*//' | tr 'A-Z ' 'a-z-')
    elif [[ $previous == --engine ]]; then
        words=$("$servemem" list engines | cut -d' ' -f1)
    elif [[ $current == -* ]]; then
        words=$("$servemem" "${COMP_WORDS[1]}" --help 2>/dev/null | grep -oE -- '--[a-z][a-z0-9-]*' | sort -u)
    elif ((COMP_CWORD == 2)); then
        case $previous in
        list) words="gpus models engines" ;;
        cache) words="stats verify gc" ;;
        plan | fit | inspect) words=$("$servemem" list models | cut -d' ' -f1) ;;
        esac
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _servemem servemem
