import pytest

from agent_runtime import UsageError
from agent_runtime.scorers import choice
from agent_runtime.tasks.choices import lettered_options
from tests.support.answered import answered, misjudged, read_anyway

FRUIT = {"choices": ["apple", "a pear", "plum", "fig"]}

CHOOSES_B = {
    "alone": [
        "B", "b", "(b)", "B.", "**B**",
        "B) a pear", "B. A pear is green.", "Option B", "[B]", "'B'",
        "B\n\nIt is green.", "It is green.\nB", "B - a pear", "B: a pear", "(B) a pear", "[[B]]",
        "b) a pear", "`B`", "## B", "B, because (A) is red.", "It is green.\n\n**B. a pear**",
        "B\n\nA. is red\nC. is blue", "**B) a pear**\n\nWhy not the rest:\nA) red\nC) blue",
    ],
    "statements": [
        "The answer is B because (A) is red.", "Answer: (B)", "**Answer:** B", "ANSWER: $B$",
        "Answer:\n\nB", r"So \boxed{\text{B}}", "<answer>B</answer>", "The correct option is B.",
        "A. apple is red\nB. a pear is green\nThe answer is B", "Answer: I would take option B",
        "The answer would be B", "The answer should be (B).", "The best answer is B, not A.",
        "The answer is option B.", "The answer is most likely B.", "The answer is: **(B)**",
        '{"answer": "B"}', '{"reason": "(A) is red", "answer": "b"}', "{'answer': 'B'}",
        r"\boxed{\textbf{(B)}\ \text{a pear}}", "### Answer\nB", "the answer is b.", "Answer — B",
        "The answer is B and A is wrong.", "The correct choice is B", "Answer: B, a green fruit",
        "The answer to this question is B.", "Answer: B. A and C are red.", "Answer: B\nOption: A",
        "Correct answer: ✅ B", "The answer is B since I know pears.", "Final Answer: Option (B)",
    ],
    "prose": [
        "I think (B) fits.", "B is correct.", "I would choose B.", "(A) is wrong, so (B).",
        "Option A is incorrect. Option B is correct. Option C is incorrect.", "I'll go with B.",
        "It is (B), not (A).", "Not (A), but (B).", "(A) is red. (B) is the best fit.", "It's B.",
        "So it must be B.", "B is the answer.", "Selected option: B", "Ans. B", "我认为应选 B",
        "It is the pear (option B), not plum (option C).", "The best fit is:\n\n> B. a pear",
        "A) apple: incorrect\nB) a pear: correct\nC) plum: incorrect",
    ],
    "later words": [
        "The answer is B. This answer is supported by the passage.",
        "Answer: B\n\nThe other answer is wrong, as glass is no metal.",
        "Answer: (B)\nI am sure that my answer is right, unlike (A).",
        "The answer is B. If it were red, the answer would be A.",
        "The answer is B. A tempting answer is A.", "Answer: B\nThe answer is clear from (A).",
        "We use \\boxed{E = mc^2} here.\n\n**Answer: B**", "Answer: B\nSo \\boxed{A = 12}.",
        "Answer: B\nThe answer is A only for red fruit.",
        "The answer is B. The answer is A if ripe.",
        "Answer: B\nMy answer is a guess, though option A is close.",
    ],
    "corrections": [
        "The answer is A. No, wait: the answer is B.", "Answer: A\n\nWait, actually it's B.",
        r"\boxed{A}. That was a mistake. The answer is B.", "The answer is A. Actually, B.",
        r"\boxed{A}. No: \boxed{B}", "A\n\nOn reflection, I choose B.",
        "Answer: A\n\nWait, that is wrong. I choose B.",
    ],
    "texts": [
        "A pear.", "The answer is a pear.", "The green fruit is a pear.", r"\boxed{\text{a pear}}",
        "The answer is a pear, because an apple is red.", "Answer: **A pear**",
    ],
    "languages": [
        "答案：B", "蓝光散射最强，所以答案是B。", "（B）", "故选B。",
        "正确答案为 B", "【答案】B", "选B",
        "答案是B选项，A不对。", "答え：Ｂ", "正解はBです。",
        "정답은 B입니다", "Ответ: B", "Vastaus: B",
        "Die richtige Antwort ist B.", "La bonne réponse est B.", "La respuesta correcta es la B.",
        "الإجابة: ب", "উত্তর: ব", "Đáp án là B", "A resposta correta é B.", "Jawabannya adalah B",
    ],
}  # fmt: skip

CHOOSES_NONE = [
    "A cat would know.", "I do not know.", "The answer is a mystery.", "The answer is A or B.",
    "Answer: A, B", "Either (A) or (B).", "A. apple\nB. a pear", "B.B. King knows.", "Answer: Both",
    "B vitamins, perhaps.", "答案：A、C", "答案：AC", "Answer: A and C", "Answer: A/B", "A or B",
    "The answer is B, or maybe C.", "The answer is not A.", "(A) is wrong.", "It cannot be (B).",
    r"\boxed{A} or \boxed{B}", r"\boxed{E = mc^2}", '{"answer": ["A", "B"]}', "Answer: (A) or (B)",
    "Answer: A. apple or B. a pear", "The answer is either A or B.", "An apple or a pear.",
    "It is not a pear.", "Answer: None of the above",
    "I choose A or B.", "A is correct. B is correct.",
    "Option A looks good at first.\nAnswer: none of them", "A, B, C, D", "Answer: a or b",
    "Answer: C\nor D", "Answer: (A)(C)", "Answer: A C", "Answer: A; C", "I would not choose C.",
    "Answer: B\nFor red fruit, the answer is A.", "Answer: B\nIn autumn the answer is A.",
]  # fmt: skip


@pytest.mark.parametrize("kind", CHOOSES_B)
def test_the_chosen_option_is_found(kind):
    cases = [(answer, target, target == "B") for answer in CHOOSES_B[kind] for target in "BA"]
    assert misjudged(choice, cases, **FRUIT) == []
    if kind != "texts":
        assert misjudged(choice, cases) == []


def test_an_answer_that_chooses_none_or_several_is_unreadable():
    assert read_anyway(choice, CHOOSES_NONE, list("ABCD"), **FRUIT) == []
    assert read_anyway(choice, CHOOSES_NONE, list("ABCDEI")) == []


@pytest.mark.parametrize("target", ["b", "(B)", "B. a pear", "A Pear", 1, 1.0, "1", "Ｂ"])
def test_a_target_is_a_letter_a_text_or_a_position(target):
    assert misjudged(choice, [("B", target, 1), ("A", target, 0)], **FRUIT) == []


@pytest.mark.parametrize(
    ("choices", "target", "answer"),
    [
        ([1, 2, 3], 2, "C"),
        ({"text": ["x", "y"], "label": ["A", "B"]}, "y", "B"),
        ({"text": ["x", "y", "z"], "label": ["1", "2", "3"]}, "2", "B"),
        ({"B": "y", "A": "x"}, "y", "B"),
        ('["x", "y"]', "y", "B"),
        (["York", "New York"], "B", "The answer is New York"),
        (["5", "-5", "0.5"], "B", "The answer is -5."),
        (["5", "-5", "0.5"], "C", r"\boxed{0.5}"),
        (["Vitamin C", "Vitamin A", "Iron"], "A", "The answer is Vitamin C."),
        (["E. coli", "B cells", "A virus"], "C", "The answer is A virus"),
        (["A and B", "C only", "Neither"], "B", "Answer: B) C only"),
        (["x", "y", "A and B"], "C", "Answer: C. A and B"),
        (list("abcdefghij"), "I", "The answer is I."),
    ],
)
def test_options_are_read_in_the_shapes_of_data_sets(choices, target, answer):
    assert choice(answered(answer, target, Choices=choices)).value == 1


def test_options_keep_their_text_and_their_letters():
    task = {"metadata": {"options": ["#N/A", None, 2.5]}}
    assert lettered_options(task) == {"A": "#N/A", "B": "", "C": "2.5"}
    with pytest.raises(UsageError, match="27 options"):
        lettered_options({"metadata": {"options": list(range(27))}})


@pytest.mark.parametrize(
    ("target", "metadata"),
    [(1, {}), (4, FRUIT), ("E", FRUIT), ("AB", FRUIT), ("2", {"choices": [1, 2, 3]})],
)
def test_it_does_not_guess_what_a_target_stands_for(target, metadata):
    with pytest.raises(UsageError, match="cannot tell which option"):
        choice(answered("B", target, **metadata))


def test_an_option_that_is_only_considered_is_not_chosen():
    answers = [
        "A. Apple is not purple, so it is the plum.",
        "(A) is tempting, but the plum is purple.",
        "Many people think it is A, but the purple one is the plum.",
        "Option A is the crispest. The purple one is the plum.",
    ]
    assert misjudged(choice, [(answer, "A", 0) for answer in answers], **FRUIT) == []


def test_a_tick_or_a_last_word_chooses():
    answers = ["A) apple ❌\nB) a pear ❌\nC) plum ✅", "- A: no\n- B: no\n\nSo C."]
    assert misjudged(choice, [(answer, "C", 1) for answer in answers], **FRUIT) == []


@pytest.mark.parametrize("target", [2, "2"])
def test_numbered_options_are_named_by_their_own_numbers(target):
    options = {"1": "apple", "2": "pear", "3": "plum"}
    assert misjudged(choice, [("B", target, 1), ("C", target, 0)], options=options) == []


def test_an_option_that_is_set_aside_is_not_chosen():
    answers = [
        "Option A is a common misconception. The hottest is Venus. It has thick clouds.",
        "The hottest is Venus. Option A has no atmosphere.",
        "Mercury is a tempting guess.",
        "All of them except Mercury are hot.",
    ]
    assert read_anyway(choice, answers, "A", choices=["Mercury", "Venus", "Mars"]) == []
