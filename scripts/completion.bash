# shellcheck shell=bash
# Bash completion for softhca. Commands, options and limits come from its own --help.

_softhca_offer() {
    mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]#=}")
}

_softhca_offer_fault() {
    _softhca_offer -W "$("${COMP_WORDS[0]}" fault --help | sed -n 's/^  \([a-z][a-z-]*\) .*/\1/p')"
    compopt -o nospace 2>/dev/null
}

_softhca_offer_value() {
    local option=$1 help=$2
    case $option in
    --link) _softhca_offer -W 'roce ib iwarp' ;;
    --abi) _softhca_offer -W "$(sed -n 's/.*for its provider://p' <<<"$help")" ;;
    --without) _softhca_offer -W 'atomics srq uc ud xrc odp windows inline extended' ;;
    --mpi) _softhca_offer -W 'ucx ofi none' ;;
    --format) _softhca_offer -W 'sh docker mpirun plain' ;;
    --netdev) _softhca_offer -W "$(ls /sys/class/net)" ;;
    --capture | --findings | --trace) _softhca_offer -f ;;
    --fault) _softhca_offer_fault ;;
    --limit)
        _softhca_offer -S = -W "${help##*Limits:}"
        compopt -o nospace 2>/dev/null
        ;;
    esac
}

_softhca() {
    local softhca=${COMP_WORDS[0]} command=${COMP_WORDS[1]} help word option='' i
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        help=$("$softhca" --help | sed -n 's/^  \([a-z][a-z]*\) .*/\1/p')
        _softhca_offer -W "$help --help --version"
        return
    fi
    help=$("$softhca" "$command" --help 2>/dev/null) || return

    # Finds where the options end. Bash makes a word of each "=" and ":".
    for ((i = 2; i < COMP_CWORD; i++)); do
        word=${COMP_WORDS[i]}
        if [[ $word == [=:] ]]; then
            option=${COMP_WORDS[i - 1]}
        elif [[ -n $option ]]; then
            option=
        elif [[ $word == -- ]]; then
            ((i++))
            break
        elif [[ $word != -* ]]; then
            break
        elif [[ $help == *"  $word "[![:space:]]* ]]; then
            option=$word
        fi
    done

    if [[ -n $option ]]; then
        _softhca_offer_value "$option" "$help"
    elif [[ ${COMP_WORDS[i]} == -* && $word != -- ]]; then
        _softhca_offer -W "$(grep -oE '^  --[a-z-]+' <<<"$help") --help"
    elif [[ $command == fault ]] && ((i == COMP_CWORD)); then
        _softhca_offer_fault
    elif [[ $command != run && $command != cluster && $command != sweep ]]; then
        return
    elif declare -F _command_offset >/dev/null; then
        _command_offset "$i"
    elif ((i == COMP_CWORD)); then
        _softhca_offer -c
    else
        _softhca_offer -f
    fi
}

complete -F _softhca softhca
