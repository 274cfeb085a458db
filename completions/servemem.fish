# fish completion for servemem. The words come from the command itself.
function __servemem_flags
    servemem (commandline -opc)[2] --help 2>/dev/null | string match -ar -- '--[a-z][a-z0-9-]*'
end

complete -c servemem -f -n __fish_use_subcommand -a '(servemem --help | string replace -fr "^  ([a-z]+) +" "\$1\t")'
complete -c servemem -n 'not __fish_use_subcommand; and string match -q -- "-*" (commandline -ct)' -a '(__servemem_flags)'
complete -c servemem -x -l gpu -a '(servemem list gpus | string replace -r "  .*" "" | string lower | string replace -a " " -)'
complete -c servemem -x -l engine -a '(servemem list engines | string split -f1 " ")'
complete -c servemem -f -n '__fish_seen_subcommand_from list' -a 'gpus models engines'
complete -c servemem -n '__fish_seen_subcommand_from cache' -a 'stats verify gc'
complete -c servemem -n '__fish_seen_subcommand_from plan fit inspect' -a '(servemem list models | string split -f1 " ")'
