"""`pbb -sc install=SHELL`: the scripts that ask `pbb` for completions, and the form in which each shell wants them.

The interface is Hydra's. Its own scripts are not used, because they cut file names at spaces, and in bash they change
how every other command is completed.
"""

import os
import re
import shlex
import sys
from collections.abc import Collection, Sequence

from pbb_cli.cli.completion import completions
from pbb_cli.errors import InputError

# Hydra tells the users of zsh to install the script for bash, so that one serves both.
_INSTALL = {
    "bash": """\
if [ -n "${ZSH_VERSION-}" ]; then eval "$(PBB -sc install=zsh)"; else
_pbb_complete() {
    local match
    COMPREPLY=()
    while IFS= read -r match; do COMPREPLY+=("$2$match"); done < <(
        COMP_LINE="${COMP_LINE:0:COMP_POINT}" PBB -sc query=bash 2>/dev/null
    )
}
complete -o nospace -F _pbb_complete pbb
fi
""",
    "zsh": """\
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i; }
_pbb_complete() {
    local -a matches
    matches=(${(f)"$(COMP_LINE="${words[1,CURRENT-1]} $QIPREFIX$PREFIX" PBB -sc query=zsh 2>/dev/null)"})
    compset -P '*[=,/]'
    compadd -S '' -- ${(M)matches:#*[=./]}
    compadd -- ${matches:#*[=./]}
}
compdef _pbb_complete pbb
""",
    "fish": """\
function _pbb_complete
    set -lx COMP_LINE (commandline -cp | string collect)
    PBB -sc query=fish 2>/dev/null
end
complete -e -c pbb
complete -c pbb -f -a '(_pbb_complete)'
""",
}
_UNINSTALL = {
    "bash": """\
if [ -n "${ZSH_VERSION-}" ]; then compdef -d pbb; else complete -r pbb; fi 2>/dev/null
unset -f _pbb_complete 2>/dev/null
""",
    "zsh": "{ compdef -d pbb; unset -f _pbb_complete; } 2>/dev/null\n",
    "fish": "complete -e -c pbb\nfunctions -e _pbb_complete\n",
}
_UNFINISHED = ("=", ".", "/")  # no space is put after these


def answer(arguments: Sequence[str], commands: Collection[str]) -> str:
    """What `pbb -sc …` prints."""
    requests = [
        argument.split("=", 1) for argument in arguments if re.match("((un)?install|query)=", argument)
    ]
    if len(requests) != 1 or requests[0][1] not in _INSTALL:
        raise InputError(
            "-sc takes install=SHELL or uninstall=SHELL, for bash, zsh or fish. "
            'Use `eval "$(pbb -sc install=bash)"`, or `pbb -sc install=fish | source`.'
        )
    ((action, shell),) = requests
    if action == "install":  # by its Python, so that it works whether or not pbb is on the PATH
        return _INSTALL[shell].replace("PBB", shlex.join([sys.executable, "-P", "-m", "pbb_cli"]))
    if action == "uninstall":
        return _UNINSTALL[shell]
    return "".join(f"{line}\n" for line in _query(os.environ.get("COMP_LINE", ""), shell, commands))


def _query(line: str, shell: str, commands: Collection[str]) -> list[str]:
    """`line` ends at the cursor."""
    words, quote = _split(line)
    while words and re.match(r"\w+=", words[0]):  # variables that are set for the command
        del words[0]
    if len(words) < 2:
        return []
    word = words[-1]
    matches = [match for match in completions(words[1:-1], word, commands) if match.isprintable()]
    if shell == "bash":  # only what is to be added, since bash has its own idea of where the word starts
        return [_for_bash(match, word, quote) for match in matches]
    if shell == "zsh":  # only the last part, as `compset` in the script leaves it
        start = max(map(word.rfind, "=,/")) + 1
        return [match[start:] for match in matches]
    return matches


def _split(line: str) -> tuple[list[str], str]:
    """The words, of which the last may be empty, and the quotation mark that the last leaves open."""
    for quote in ("", "'", '"'):
        try:
            *words, last = shlex.split(f"{line}_{quote}".replace("\\\n", ""))
        except ValueError:
            continue
        return [*words, last[:-1]], quote
    return [], ""


def _for_bash(match: str, word: str, quote: str) -> str:
    """Bash neither escapes a completion nor, under `nospace`, ends the word. It does close a quotation."""
    rest = match.removeprefix(word)
    if quote == "'":
        return rest.replace("'", "'\\''")
    if quote == '"':
        return re.sub(r'["$`\\]', r"\\\g<0>", rest)
    return re.sub(r"[^\w=./,:@%+-]", r"\\\g<0>", rest) + ("" if match.endswith(_UNFINISHED) else " ")
