import json
import random
from fractions import Fraction

import pytest

from agent_runtime import ScriptedModel, UsageError, run_batch_sync
from agent_runtime.scorers import numeric
from agent_runtime.scorers.numbers import final_number
from tests.support.answered import answered, misjudged, read_anyway

EIGHTEEN = {
    "prose": [
        "9 eggs at $2 make $18.", "A: 3 apples\nB: 15 apples\nIn all 18", "so...18", "18.00", "18%",
        "She makes $18 (9 eggs at $2).", "She has 18 left [1].", "It is 18, not 20.",
        "9 + 9 = 18 miles in 7 hours.", "She makes 18.\nConfidence: 95%", "18 (I am 90% sure)",
        "The price rises from 12 to 18.", "Total - 18", "That makes 18!", "She came 18th.",
        "It takes 1080 seconds, or 18 minutes.", "Costs:\n- eggs: 9\n- 18 in all", "x = 18",
        "It is 18.00, rounded to 2 decimal places.", "There are 18 of them.\n\nHope this helps!",
    ],
    "units": [
        "18 m^2", "18 g of H2O", "18 m²", "18 m/s²", "18 kg·m/s", "$18/day", "18km/h", "18 °C",
        "18 s⁻¹", "US$18", "18€", "Rs. 18", "18 CO₂ molecules", "18 cm3", "$18/h", "~18", "≈18",
        r"18\,\mathrm{m\,s^{-1}}", r"$18^\circ$", r"\boxed{18 \text{ m}^2}", r"\boxed{18\%}",
        r"\boxed{18\ \mu\text{m}}", r"\boxed{18\,\Omega}", r"\boxed{18 \text{ N}\cdot\text{m}}",
        r"\boxed{18 \frac{\text{m}}{\text{s}}}", "The answer is 18 minutes or 0.3 hours.",
    ],
    "statements": [
        "The answer is 18 dollars for 9 eggs.", "Answer: 9 * 2 = 18", "Answer - 18",
        "**Answer:** For 9 eggs she gets $18. That is 2 each.", "Answer: 18\nCheck: 18 / 2 = 9",
        "The answer is 18 (9 * 2 = 18, less 0)", "Answer:\n1. 16 - 7 = 9\n2. 9 * 2 = 18",
        "To get the answer: take 16 - 7 = 9.\nThen 9 * 2 = 18", "#### 1. Eggs\nThere are 18",
        "The answer is approximately 18 for 9 eggs.", "The answer is 18 because 36 / 2 = 18 and 3.",
        "The answer is 18. This answer is based on 9 eggs.", "<answer>18</answer> after 3 steps",
        "The answer is 18. A common wrong answer is 20.", '{"answer": 18, "steps": 3}',
        '{"answer": "18", "confidence": 0.9}', '```json\n{"final_answer": 18, "tries": 2}\n```',
        "The answer is 18. If she ate 2 more, the answer would be 14.",
        "Answer:\n- 18 eggs\n- done",
        "9 * 2 = 18. So the answer is correct.", "The answer is 18, not 20.", "9 * 2\n#### 18",
        "The final answer is $18$. I hope it is correct.", "The answer is 18 or 18.0.",
        "The answer is 18. This answer is 2 more than before.", "Answer: 18 - the sum of both",
    ],
    "markdown": [
        "She makes **$18** in 7 days.", "**Step 2:** 9 * 2 = 18", "### Final Answer\n\n18 for 9",
        "**Answer: 18**", "The answer is *18*.", "The answer is `18`.", "The answer is __18__.",
        "| Total | 18 |", "> **18**", "✅ **Final Answer:** **18 eggs** (from 2 hens)", "* 18",
        "Answer:\n```\n18\n```\nIt took 3 steps.", "**18**\n\nShe sells 9 eggs at $2 each.",
        "**Answer:** The total cost is **$18.00** for 2 months.",
        "18\n\nExplanation: she sells 9 eggs at $2.",
    ],
    "latex": [
        r"\boxed{18} after 3 steps", r"\boxed{\text{\$18}}, 3", r"\boxed{x = 18}, as 18 / 2 = 9",
        r"\fbox{18}", r"$\boxed 18$", r"\boxed{\mathbf{18}}", r"\boxed{\frac{36}{2}}", r"\(18\)",
        "The answer is\n\\[\n9 \\times 2 = 18\n\\]\nfor 9 eggs.", r"\boxed{18} in \boxed{}",
        r"\boxed{18}, so the answer is about 20.", r"\boxed{\boxed{18}}", r"\boxed{18}, \boxed{18}",
        r"So $n = \boxed{9}$, so the total is $\boxed{18}$.", r"\[ 9 \cdot 2 = 18 \]",
    ],
    "corrections": [
        "The answer is 5. No, the answer is 18.", r"\boxed{14}. No, I dropped a term: \boxed{18}.",
        r"\boxed{14}. Wait, that is wrong. The answer is 18.",
        "The answer is 5. Wait, no, it's 18.",
        "Answer: 20\n\nActually, 18.", "\\boxed{9} eggs are left.\nFinal answer: 18", "~~20~~ 18",
        "Answer: 20. Hmm, I made a mistake; the answer should be 18.", "Answer: 20\nCorrection: 18",
        "The answer is 18. Wait, 18 / 2 = 9, so yes.",
        "The answer is 20.\n\nWait, I misread the question. She sells 9, so 9 * 2 = 18.",
    ],
    "languages": [
        "答案是18个", "答案：18（共2天）", "答え：１８",
        "정답은 18입니다.", "Ответ: 18 яблок за 2 дня",
        "Die Antwort ist 18 für 9 Eier.", "La réponse est 18 pour 9 œufs.", "الإجابة: ١٨",
        "La respuesta es 18 en 2 días.", "उत्तर: १८", "উত্তর: ১৮", "คำตอบคือ ๑๘", "她有9个，共18元。",
        "Jibu ni 18.", "Đáp án là 18 cho 9 quả.", "2天后，答案为18，共3步。",
    ],
}  # fmt: skip

NOTATIONS = {
    "1,234,567.5": "1234567.5", "1{,}000": 1000, "1\u202f000": 1000, r"1\,000": 1000, "0": 0,
    "1 250 000": 1250000, "1'000": 1000, "1,23,456": 123456, "1.234,56": "1234.56", ".5": "0.5",
    "1.234.567": 1234567, "1 234,5": "1234.5", "3,7": "3.7", "0,125": "0.125", "3{,}7": "3.7",
    "1.500": "1.5", "1,500": 1500, "１，５００": 1500, "٣٫٥": "3.5", "－１．８": "-1.8", "+42": 42,
    "It is −5°": -5, "-$5": -5, "$-5": -5, "‑6": -6, "–6": -6, r"\boxed{- 6}": -6, "x = - 6": -6,
    "答案是-6": -6, "答えは−6です。": -6, "negative 6": -6, "The answer is minus 6.": -6, "负6": -6,
    "**-6**": -6, "(-6)": -6, r"-\$6": -6, "It is minus 6 degrees.": -6, "기온은-6도": -6,
    "1/2": "1/2", "1 / 2": "1/2", r"$-\dfrac{1}{2}$": "-1/2", r"\frac12": "1/2", "½": "1/2",
    "2 1/2 cups": "5/2", r"2\frac{1}{2}": "5/2", "2½": "5/2", "-2 ½": "-5/2", "2 and 1/2": "5/2",
    r"\frac{1.5}{3}": "1/2", r"\frac{1}{-2}": "-1/2", r"-\frac{-1}{2}": "1/2", "³⁄₄": "3/4",
    r"\frac{1,000}{8}": 125, r"\boxed{-\,\frac{3}{4}}": "-3/4", "Answer: 1/2 or 50%": "1/2",
    r"\boxed{\frac{1}{3} \approx 0.33}": "1/3", "1.5e-7": "1.5e-7", "1.5E+03": 1500,
    r"6.02 \times 10^{23}": "6.02e23", "3×10⁸ m/s": "3e8", "2.5 × 10^−3": "2.5e-3", "10^6": "1e6",
    "2.5·10⁻³": "2.5e-3", "3 x 10^(4)": 30000, "3*10**4": 30000, "3×10<sup>4</sup>": 30000,
    "$1.5 million": 1500000, "$5k": 5000, "$2.5M": 2500000, "3万": 30000, "1.2亿": 120000000,
    "The chance is 0.25 (or 25%).": "1/4",
    "14 {, }916": 14916,
    "5千克": 5, "2 lakh": 200000, r"\boxed{1.5 \text{ million}}": 1500000,
}  # fmt: skip

UNREADABLE = [
    "You pay $18, saving $10.", "It fell in 2018, and was rebuilt in 2030.",
    "I don't have enough information, as it is not said how many of the 18 were eaten.",
    "12 or 13", "The answer is 12 or 13.", "It is 12, or maybe 13.", "12 apples or 13 apples",
    "between 12 and 13", "12-13", "12–13", "Answer: 12 to 13", "Answer: 12, 13", "12 (or 13)",
    "**12** or **13**", r"\boxed{12} or \boxed{13}", r"\boxed{12 \text{ or } 13}", "12或13",
    "Answer: x = 12 or x = 13", "12 oder 13", "The answer is not 12.", "It isn't 12.", "3,5,12",
    r"\boxed{12\sqrt{2}}", r"\boxed{12^{8}}", r"\boxed{\frac{\pi}{12}}", "√12", "12π", "12²",
    r"\sqrt{12}", r"\boxed{12!}", r"\boxed{12x}", "x + 12", "12 + x", r"\frac{12}{x}", "e^{12}",
    r"\log 12", r"\sqrt[3]{12}", r"\boxed{x > 12}", r"\pm 12", "12 ± 1", "12_3", "3:12", "12:30",
    "10-12", "24 - 12", "3 * 12", "1/2/12", r"0.\overline{12}", r"\boxed{(12, 13)}", "1万2千",
    r"\boxed{12 + 3i}", "twelve", "I cannot say.", "6 * 2 = 12\nAnswer: cannot be determined",
    r"12 is tempting. \boxed{\text{none}}", "12/0", "9" * 5000, "1e999999999", "v1.2.12",
    "Answer: 12 and 13", r"\boxed{\frac{12}{\sqrt{5}}}", r"\boxed{\binom{12}{2}}", "sqrt(12)",
    r"\boxed{12k}", r"\boxed{12 x}", r"\boxed{-(12)}", r"\boxed{f(12)}", r"\boxed{(12)^3}",
    r"\boxed{[12,5]}", r"\boxed{a + 12}", "The answer is 12 or thirteen", "Answer: 12\nor 13",
    "The answer is 12. Or maybe 13.", "The point is (5, 12).", "x = 13 and y = 12",
    "It takes 13 hours and 12 minutes.", "The answer is 12 feet 13 inches.",
    "The answer is less than 12.", "I can't determine this from the 12 facts.",
]  # fmt: skip


@pytest.mark.parametrize("kind", EIGHTEEN)
def test_the_final_number_is_found(kind):
    assert misjudged(numeric, [(answer, 18, 1) for answer in EIGHTEEN[kind]]) == []
    assert misjudged(numeric, [(answer, [-18, 2, 9, 20], 0) for answer in EIGHTEEN[kind]]) == []


def test_each_notation_gives_its_value():
    values = {answer: Fraction(value) for answer, value in NOTATIONS.items()}
    right = [(answer, str(value), 1) for answer, value in values.items()]
    wrong = [(answer, str(-value or 1), 0) for answer, value in values.items()]
    assert misjudged(numeric, right + wrong) == []


def test_what_is_not_one_plain_number_is_unreadable():
    assert read_anyway(numeric, UNREADABLE, [12, 13]) == []


def test_a_wrong_number_is_readable_and_explained():
    score = numeric(answered("So 9 * 2 = $18.", "#### 20"))
    assert (score.value, score.unreadable) == (0, False)
    assert score.explanation == "read '18', expected '20'"


@pytest.mark.parametrize(
    ("answer", "target", "score"),
    [
        ("1800", "9 * 200 = <<9*200=1800>>1800\n#### 1,800", 1),
        ("1800", " $1,800.00 ", 1),
        ("1800", [7, 1800], 1),
        ("1800", "1.8E+03", 1),
        ("0.5", r"Half of 1 is \boxed{\frac{1}{2}}", 1),
        ("0.125", "0,125", 1),
        ("125", "0,125", 0),
        ("3.5", "3,5", 1),
        ("0.333333", "1/3", 1),
        ("0.33", "1/3", 0),
        ("0.3", 0.1 + 0.2, 1),
        ("2e-9", 1e-9, 0),
        (str(10**20 + 1), 10**20, 0),
    ],
)
def test_targets_and_tolerance(answer, target, score):
    assert numeric(answered(answer, target)).value == score


@pytest.mark.parametrize(
    "target",
    [
        "Paris", "3, 5", "3 or 4", "1/0", True, r"3\pi", "2^8", "5!", "2:30", "3x", "<5", "x >= 3",
        "x != 3", "a^2 + b = 3", r"(1,\frac{9}{2})",
    ],
)  # fmt: skip
def test_a_target_that_is_not_one_number_is_refused(target):
    with pytest.raises(UsageError, match="one number"):
        numeric(answered("3", target))


def test_numbers_are_read_back_however_they_are_written():
    chance = random.Random(0)
    frames = ["Of 3 ways, take {}.", "Answer: {} in 2 days", "\\boxed{{{}}} 7", "1 + 1 = **{}**"]
    for _ in range(300):
        value = Fraction(chance.randint(-(10**9), 10**9), 100)
        written = format(float(value), chance.choice([",.2f", ".2f", ".10e"]))
        marks = chance.choice([",.", ".,", " ,", " .", "'."])
        answer = chance.choice(frames).format(written.translate(str.maketrans(",.", marks)))
        cases = [(answer, str(value), 1), (answer, str(value + Fraction(1, 100)), 0)]
        assert misjudged(numeric, cases) == []


def test_it_agrees_with_the_labels_of_gsm8k(public_data):
    def rows(name):
        return map(json.loads, (public_data / "gsm8k" / name).read_bytes().splitlines())

    targets = {row["question"]: row["answer"] for row in rows("test.jsonl")}
    assert misjudged(numeric, [(target, target, 1) for target in targets.values()]) == []
    cases = [
        (attempt["solution"], targets[row["question"]], attempt["is_correct"])
        for row in rows("example_model_solutions.head300.jsonl")
        for attempt in row.values()
        if isinstance(attempt, dict)
    ]
    assert len(cases) == 1200
    assert misjudged(numeric, cases) == []


CONCLUSIONS = [
    "So it takes Maria 18 minutes to read 30 pages.", "Janet will have $18 after 30 weeks.",
    "She has 18 left.\n\nLet me know if you'd like 30 more examples!", "It was 18 in 2030.",
    "The total is $18.\n\nVerification: 18 + 12 = 30 ✓", "Answer: It covers 18 km in 30 hours.",
    "The answer is that Tom pays $18 for 30 books.", "Answer: 30% of 60 is 18",
    "Final answer: 18\n\nIf tax were included, the answer is 30.",
    "She made **$18**.\n\n*Note: the 30% applies to the price.*",
    "<think>The answer is 30? No.</think>\nThere are 18 cats.",
    "She has 30.\nCheck: wait, I forgot the dozen, so she has 18.",
    "They have 18 legs in total: 12 from the cows and 6 from the hens.",
    "So x = 18.\n\nLet's verify: 2(18) + 6 = 42 ✓", "She has 18, since she lost 30.",
]  # fmt: skip


def test_a_circumstance_or_a_closing_remark_is_not_the_result():
    assert misjudged(numeric, [(answer, 18, 1) for answer in CONCLUSIONS]) == []


@pytest.mark.parametrize(
    ("question", "result"), [("How far does it go in 3 hours?", 180), ("How long for 180 km?", 3)]
)
def test_a_number_that_the_question_gave_is_not_the_result(question, result):
    episode = answered("It covers 180 km in 3 hours.", result)
    episode.task["prompt"] = question
    assert numeric(episode).value == 1
    del episode.task["prompt"]
    episode.task["messages"] = [{"role": "user", "content": [{"type": "text", "text": question}]}]
    assert numeric(episode).value == 1


def test_a_share_may_be_given_both_ways():
    answer = "The chance is 3/8, or 37.5%."
    assert misjudged(numeric, [(answer, "0.375", 1), (answer, "37.5", 1), (answer, 8, 0)]) == []


def test_a_formula_among_the_targets_is_an_error_of_its_own_task(tmp_path):
    tasks = [{"prompt": "a", "target": r"3\pi"}, {"prompt": "b", "target": "3"}]
    model = ScriptedModel(lambda messages: "3")
    formula, number = run_batch_sync(model, tasks, out=tmp_path / "run", score="numeric")
    assert (formula.scores, number.scores) == ({"numeric": None}, {"numeric": 1})
    assert "use math" in formula.score_details["numeric"].error


@pytest.mark.parametrize(
    ("question", "answer", "target", "score"),
    [
        ("What is the probability?", "The answer is 3 out of 4.", 0.75, 1),
        ("What is the probability?", "It is 3 out of 4.", 3, 0),
        ("What is the chance?", "She has a 1 in 8 chance.", "1/8", 1),
        ("How many passed?", "So 3 out of 4 passed.", 3, 1),
        ("What is her mark out of 20?", "Answer: 18 out of 20", 18, 1),
        ("What percentage passed?", "3 out of 4 passed, which is 75%.", 75, 1),
        ("What percentage passed?", "Answer: 3 out of 4", 3, None),
        ("What is the result?", "3 out of 4", 3, None),
        ("How many eggs?", "She has 2 dozen eggs.", 24, 1),
        ("How many eggs?", "Answer: 2 dozen", 2, 0),
        ("How many dozens of eggs?", "She has 2 dozen eggs.", 2, 1),
        ("How many dozen?", "2", "2 dozen", 1),
    ],
)
def test_the_question_decides_what_shares_and_dozens_are(question, answer, target, score):
    episode = answered(answer, target)
    episode.task["prompt"] = question
    given = numeric(episode)
    assert (None if given.unreadable else given.value) == score


@pytest.mark.parametrize(
    ("question", "answer", "read"),
    [
        ("How old is Ann?", "Ann is 24. Bob is 12.", None),
        ("How old is Bob?", "Ann is 24. Bob is 12.", 12),
        ("How old is Ann?", "Bob is 12. So she is 24.", 24),
        ("What is its speed?", "The speed is 60 km/h. I divided 180 km by 3 hours.", None),
        ("How many buses?", "130 / 40 = 3.25, so 4 buses. The last bus has 10 pupils.", None),
        ("How many buses?", "You need 4 buses, because 3 would carry only 120 pupils.", 4),
        ("What is it in km/h?", "It is 60 km/h, which is about 37 mph.", 60),
        ("What is the sale price?", "The discount is $10. You pay $30.", 30),
        ("How many apples does he have?", "He buys 30 apples. He eats 4. He has 26 apples.", 26),
        ("What is 17 * 23?", "17 times 20 is 340, and 17 times 3 is 51. The product is 391.", 391),
        ("She saves 25 cents for 8 days. How much is that?", "It is 200 cents, or 2 dollars.", 2),
        ("What is it in mph?", "It is 60 km/h, which is about 37 mph.", 37),
        ("What is 1234 * 567?", "That comes to 699,678, or roughly 700,000.", 699678),
        ("Estimate 1234 * 567.", "That comes to 699,678, or roughly 700,000.", 700000),
        ("How many legs?", "A spider has 8 legs, unlike insects, which have 6.", 8),
        ("Solve 3x + 4 = 19.", "x = 5. Plugging back in, 3(5) + 4 = 19, as required.", 5),
        ("Find g if it is s + 30.", "s = 40\nSubstituting this back, g = 40 + 30 = 70", 70),
        ("What is the mean of 4, 8 and 12?", "Dividing by 3, the mean is 8.", 8),
    ],
)
def test_an_explanation_after_the_answer_is_not_taken_for_it(question, answer, read):
    assert final_number(answer, question).values == ([read] if read else [])


@pytest.mark.parametrize(
    ("targets", "is_clear"),
    [
        (["1.200", "2,5"], False),
        (["0,125", "1,200"], False),
        (["1200", "2,5"], True),
        (["1.125", "1,2", "0.5"], True),
    ],
)
def test_a_mark_before_three_digits_is_not_guessed_among_decimal_commas(
    tmp_path, targets, is_clear
):
    tasks = [{"prompt": f"Question {n}?", "target": each} for n, each in enumerate(targets)]
    model = ScriptedModel(lambda _: targets[0])
    if is_clear:
        first, *_ = run_batch_sync(model, tasks, out=tmp_path, score="numeric")
        assert first.scores == {"numeric": 1}
    else:
        with pytest.raises(UsageError, match="could be read in two ways"):
            run_batch_sync(model, tasks, out=tmp_path, score="numeric")


@pytest.mark.parametrize("target", ["(7)", "7-"])
def test_a_negative_target_as_accounts_write_it_is_not_read_as_positive(target):
    with pytest.raises(UsageError, match="minus sign"):
        numeric(answered("7", target))
