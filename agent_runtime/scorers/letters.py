"""The `choice` scorer, which reads the letter of a multiple-choice question's option."""

import re
from string import ascii_uppercase

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.scores import Score
from agent_runtime.errors import UsageError
from agent_runtime.scorers.characters import plain_characters
from agent_runtime.scorers.statements import (
    CORRECTION,
    MAX_CHARS,
    Kind,
    Statement,
    final_statement,
    standing_part,
)
from agent_runtime.scorers.targets import target_texts, task_of
from agent_runtime.scorers.verdicts import NO_ANSWER, unreadable, verdict
from agent_runtime.tasks.choices import lettered_options, own_labels
from agent_runtime.tasks.values import Task

Options = dict[str, str]  # the folded text of each letter

_DECORATION = re.compile(
    r"\\(?:text|math)[a-z]{0,6}|\\[()\[\]]|</?[a-z]{1,6}>|[*_`${}\"]|(?m:^[#>]+ )"
)
_OTHER_LETTERS = dict(zip("أبجدঅবডঢ", "ABCDABCD", strict=True))  # as in the translations of MMLU
_BRACKETS = str.maketrans("【】「」〔〕", "()()()")
_OPTION_WORD = (
    r"(?i:(?:the[ ])?(?:option|choice|letter|(?<!\w)la(?=[ ])|opción|opção|选项|選項|вариант)[ ]?)"
)
_IN_WORD = "A-Za-zÀ-ԯ0-9"

_ALONE = re.compile(rf"{_OPTION_WORD}?['(\[]{{0,2}} ?([A-Za-z]) ?[')\]]{{0,2}}[.:。!]?")
_LABEL = re.compile(r"^[- ]{0,4}[(\[]?([A-Z])[)\].:](?!\w)", re.MULTILINE)
# 'A cat', 'I think', 'B.B. King' and 'E = mc^2' name no option.
_LEADING = re.compile(
    rf"""
    (?i:(?:(?:most[ ])?likely|probably|therefore|thus|clearly|definitely|either|both),?[ ])?
    (?:
        {_OPTION_WORD}?[(\[]?(?P<closed>[A-Za-z])[)\]]
        | {_OPTION_WORD}(?P<named>[A-Z])(?![{_IN_WORD}])
        | (?P<small>[a-z])(?:[.,](?=[ ]|\Z)|(?=[ ](?:because|since|or)\b))
        | (?![AI][ ](?!because|since|is\b|as\b|or\b|and\b)[a-z])
          (?P<bare>[A-Z])(?![{_IN_WORD}'(]|[.-]\w|[ ]?[=^+<>\\])
    )
    """,
    re.VERBOSE,
)
_FURTHER = re.compile(
    rf"""
    (?:[.)]?[ ][^.\n]{{1,40}}?(?=,?[ ]or[ ]\(?[A-Z][.)]))?
    [ (]{{0,2}}(?:,?[ ]?(?:or|and|oder|und|ou|et|y|o|или|и)[ ]|[,;/&、和或与と][ ]?
        |(?=\(?[A-Z]\)?\.?\Z))
    (?:(?:maybe|possibly|perhaps)[ ])?{_OPTION_WORD}?
    (?![AI][ ](?!or\b|and\b)[a-z])\(?(?P<letter>[A-Z]|[a-z](?=\)|\.?\Z))(?![{_IN_WORD}']|\.\w)
    (?!\)?[ ](?:is|are|would|does)(?:n't|[ ](?:not|wrong|incorrect)))
    """,
    re.VERBOSE,
)
_PICKED = re.compile(
    rf"(?i:\b(?:I(?:'d|'ll| would| will)? (?:choose|pick|select|say|go with)|going with|it is|it's"
    r"|it must be|(?:right|correct) one is"
    r"|my (?:choice|pick) is) |(?<!不)[选選]择? ?)"
    rf"{_OPTION_WORD}?\(?([A-Z])(?![{_IN_WORD}']| [a-z])"
    rf"|(?<![{_IN_WORD}])([A-Z])\)? is (?:the )?(?:correct|right|best|answer)\b"
    rf"|(?<![{_IN_WORD}])([A-Z])(?:选项|项)?是?正确"
    r"|(?m:^\W{0,3}([A-Z])[).:][^\n]{0,200}[-:—(] ?(?i:correct|true)\W{0,3}$)"
    r"|(?m:^\W{0,3}([A-Z])[).:][^\n]{0,200}[✅✓✔]\W{0,3}$)"
    r"|\b(?:[Ss]o|Thus|Therefore|Hence|leaves),? \(?([A-Z])\)?\.?\Z"
)
_MENTION = re.compile(
    rf"(?<![{_IN_WORD}])\(([A-Z])\)|{_OPTION_WORD}(?:is:? )?([A-Z])(?![{_IN_WORD}])"
)
_DENIAL_BEFORE = re.compile(
    rf"(?:n[o']t(?: be)?|unlike|except|rather than|rules? out|eliminate|neither|\bnor|不是)"
    rf"(?: \w{{1,20}} \(| ?){_OPTION_WORD}?\(?\Z",
    re.IGNORECASE,
)
_DENIAL_AFTER = re.compile(
    r"[^.\n,;(]{0,30}?(?:\b(?:not|has no|cannot|wrong|incorrect|false|ruled out|eliminated"
    r"|misconception|distractor)\b|n't|错|不)"
)
_CONTRAST = re.compile(
    r"\)?(?: (?:is|seems|looks) tempting|(?: at first)?, but\b(?! [^.]*\bnot\b))"
)
_BOLD_LABEL = re.compile(r"\*\*\(?[A-Z][).]")
_VERB = re.compile(r" (?:is|are|was|would|can|cannot|does|has|seems|looks)(?:n't)?\b")
_ANY_WORD = re.compile(r" (?!because|since|or\b|and\b)\w")
_REJECTED = re.compile(r"\b(?:wrong|incorrect)\W*\Z")
_DOUBT = re.compile(
    r"\b(?:not|no|never|neither|none|cannot|or|if|unsure|maybe|tempting|misconception)\b|n't|\?"
    r"|\b(?:except|than|unlike)  "  # two spaces stand where the option's text was
)
_LABELLED_LINE = re.compile(
    r"(?!(?i:wrong|incorrect|not|eliminated?)\b)[^\s:]{0,20}: ?\(?([A-Z])\)?\.?"
)


def choice(episode: Episode) -> Score:
    """Gives 1 if the answer chooses the target's option of a multiple-choice question, or else 0.

    An answer that chooses no option, or several, is marked `unreadable`. So is one that contradicts
    its own "Answer: C" without taking that back. The task's options may be a list, an object by
    letter or number, ARC's object of `text` and `label`, or columns such as `A` or `option1`.
    """
    task = task_of(episode)
    wanted = target_letters(task)
    if not episode.answer:
        return NO_ANSWER
    chosen = chosen_letters(episode.answer, task)
    if not chosen:
        return unreadable("the answer does not choose an option")
    if len(chosen) > 1:
        return unreadable(f"the answer names several options: {', '.join(chosen)}")
    return verdict(chosen[0] in wanted, chosen[0], wanted)


def chosen_letters(answer: str, task: Task) -> list[str]:
    return sorted(_chosen(standing_part(plain_characters(answer)), _options(task)))


def _options(task: Task) -> Options:
    return {letter: _folded(text) for letter, text in lettered_options(task).items()}


def target_letters(task: Task) -> list[str]:
    return [_target_letter(target, task) for target in target_texts(task)]


def _target_letter(target: str, task: Task) -> str:
    options = _options(task)
    plain = _undecorated(plain_characters(target))
    named = _ALONE.fullmatch(plain) or _LABEL.match(plain)
    if named and named[1].upper() in (options or ascii_uppercase):
        return named[1].upper()
    labels = own_labels(task) or [str(position) for position in range(len(options))]
    readings = {letter for letter, label in zip(options, labels, strict=False) if label == target}
    is_position = type(task["target"]) is int
    if not is_position and not (readings and own_labels(task)):
        readings |= {letter for letter, text in options.items() if text == _folded(target)}
    if len(readings) != 1:
        raise UsageError(
            f"choice cannot tell which option the target {target!r:.80} is. Give its letter, "
            "or its text or position from 0 in the task's list of choices"
        )
    return readings.pop()


def _chosen(answer: str, options: Options) -> set[str]:
    """The letters that an answer chooses, from the surest sign to the weakest."""
    stated = _stated(answer, options)
    if stated is not None:
        return stated
    ending = _undecorated(answer[-MAX_CHARS:])
    last_line = ending.rpartition("\n")[2].strip()
    return (
        _alone(last_line, options)
        or _labelled(last_line, options)
        or _opening(answer[:MAX_CHARS], options)
        or _mentioned(ending, options)
        or _closing(last_line, ending, options)
    )


def _stated(answer: str, options: Options) -> set[str] | None:
    """A sentence that contradicts 'Answer: C', and does not take it back, names a second option."""
    labelled: tuple[set[str], int] | None = None

    def read(statement: Statement) -> set[str] | None:
        nonlocal labelled
        text = _undecorated(statement.text)
        text = _OTHER_LETTERS.get(text.strip("(). "), text)
        letters = _leading(text, options)
        if statement.kind is Kind.LABEL:
            letters = letters or _mentioned(text.partition(". ")[0], options)
            labelled = (letters, statement.start) if letters else labelled
        elif statement.kind is Kind.SENTENCE and letters and labelled:
            is_corrected = CORRECTION.search(answer, labelled[1], statement.start)
            letters = letters if is_corrected else letters | labelled[0]
        return letters if letters or statement.is_refusal else None

    return final_statement(answer, read)


def _alone(text: str, options: Options) -> set[str]:
    """The letter or the option's text that is all of a text."""
    found = _ALONE.fullmatch(text)
    if found and _offered({found[1].upper()}, options):
        return {found[1].upper()}
    return {letter for letter, option in options.items() if option and option == _folded(text)}


def _leading(text: str, options: Options) -> set[str]:
    """The options with which a statement starts."""
    if alone := _alone(text, options):
        return alone
    if found := _LEADING.match(text):
        letters = {found[found.lastgroup or 0].upper()}
        further = _FURTHER.match(text, found.end())
        if further:
            letters.add(further["letter"].upper())
        if offered := _offered(letters, options):
            return offered
    if re.fullmatch(r"[A-E]{2,5}[.。]?", text):
        return set(text.rstrip(".。"))
    return _by_text(text.partition(". ")[0], options)


def _opening(answer: str, options: Options) -> set[str]:
    """The option with which an answer starts, unless it goes through the options in turn."""
    whole = _undecorated(answer)
    first_line, _, rest = whole.partition("\n")
    found = _LEADING.match(whole)
    if not found or found["small"]:
        return set()
    following = first_line[found.end() :]
    is_set_apart = following.strip(". \r") == "" or _is_only_bold_label(answer)
    if len(set(_LABEL.findall(whole))) > 1 and not is_set_apart:
        return set()
    starts_sentence = _VERB if found["closed"] else _ANY_WORD
    if starts_sentence.match(following) or _REJECTED.search(following):
        return set()
    own_text = options.get(found[found.lastgroup or 0].upper())
    if own_text and re.match(rf"\W*{re.escape(own_text)} is(?: not|n't)", _folded(following)):
        return set()
    return _picked(rest, options) or _leading(first_line, options)


def _is_only_bold_label(answer: str) -> bool:
    return len(_BOLD_LABEL.findall(answer)) == 1 and bool(_BOLD_LABEL.match(answer.lstrip()))


def _picked(text: str, options: Options) -> set[str]:
    letters = set()
    for found in _PICKED.finditer(text):
        if _CONTRAST.match(text, found.end()):
            continue
        letters.add(found[found.lastindex or 0])
        if further := _FURTHER.match(text, found.end() + text.startswith(")", found.end())):
            letters.add(further["letter"].upper())
    return _offered(letters, options)


def _mentioned(text: str, options: Options) -> set[str]:
    """The options that prose picks, or else those that it names and does not rule out."""
    named = {
        found[1] or found[2]
        for found in _MENTION.finditer(text)
        if not _is_denied(text, *found.span())
    }
    if picked := _picked(text, options):
        return picked
    last_sentence = re.split(r"[.!]\s+(?=\S)", text)[-1]
    if named and not _MENTION.search(last_sentence):  # it may end on another option's text
        named |= _by_text(last_sentence, options)
    return _offered(named, options)


def _is_denied(text: str, start: int, end: int) -> bool:
    before = text[max(0, start - 30) : start]
    is_denied_after = _DENIAL_AFTER.match(text, end) or _CONTRAST.match(text, end)
    return bool(_DENIAL_BEFORE.search(before) or is_denied_after)


def _labelled(line: str, options: Options) -> set[str]:
    """A line such as 'Vastaus: B', in any language."""
    found = _LABELLED_LINE.fullmatch(line)
    return _offered({found[1]}, options) if found else set()


def _closing(last_line: str, ending: str, options: Options) -> set[str]:
    """A last line such as 'B. Paris', or a lone sentence that holds an option's text."""
    if len(set(_LABEL.findall(ending))) == 1 and _LABEL.match(last_line):
        return _opening(last_line.lstrip("- "), options)
    return set() if re.search(r"[.!] |\n", ending) else _by_text(ending, options)


def _by_text(sentence: str, options: Options) -> set[str]:
    """The options whose texts a plain assertion holds. 'New York' does not also name 'York'."""
    rest = _folded(re.split(r",? (?:because|since)\b|, not\b", sentence)[0])
    letters = set()
    for letter, text in sorted(options.items(), key=lambda option: -len(option[1])):
        if len(text) > 1 or text.isdigit():
            pattern = rf"(?<![\w./^-]){re.escape(text)}(?![\w^]|[.,/]\d)"
            rest, count = re.subn(pattern, " ", rest)
            if count:
                letters.add(letter)
    return set() if len(letters) == 1 and _DOUBT.search(rest) else letters


def _offered(letters: set[str], options: Options) -> set[str]:
    return letters & options.keys() if options else letters


def _undecorated(text: str) -> str:
    return _DECORATION.sub("", text).translate(_BRACKETS).strip()


def _folded(text: str) -> str:
    return " ".join(_undecorated(plain_characters(text)).casefold().split()).rstrip(".。")
