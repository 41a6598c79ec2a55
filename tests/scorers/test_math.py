import dataclasses
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_runtime import UsageError
from agent_runtime.scorers import algebra, math
from agent_runtime.scorers.formulas import final_formula
from tests.conftest import needs_module
from tests.support.answered import answered, misjudged, read_anyway

FORMULAS = {
    r"So \boxed{14}. No, I dropped a term: \boxed{17}.": "17", r"\fbox{9}": "9",
    r"\boxed{14}, or rather \boxed{17}": "17", r"\boxed{2}, \boxed{9}": "2, 9",
    r"$x = \boxed{2}$ and $y = \boxed{9}$": "2, 9", r"\boxed{2}, so the sum is \boxed{9}": "9",
    "The final answer is $\\boxed{14}$.\n\nOn checking, it is \\boxed{17}.": "17",
    r"The answer is 2\sqrt{3}.": r"2\sqrt{3}", "The side is 3√2 cm long.": r"3\sqrt{2}",
    "So we get x²+1 in the end.": "x^{2}+1", "The value of $x$ is 5, for all $n$.": "5",
    "The roots are 2 and 3.": "2, 3", "In 2020, 5 people came.": "5", "答案是-6": "-6",
    "It costs $18 and then $20 more, so $38.": "38", "**Answer:** $x + 1$, as $x = 2$.": "x + 1",
    "She makes **18** in 7 days.": "18", "It is 18, not 20.": "18", '{"answer": "x+1"}': "x+1",
    "The point is (3, 4).": "(3, 4)", r"所以面积为\(2\pi\)。": r"2\pi", "x = 5": "x = 5",
    "Answer:\n\\[\n\\frac{1}{2}\n\\]\nThat took 3 steps.": r"\frac{1}{2}", "Evelyn": "Evelyn",
    r"\boxed{5 \text{ m}}": "5", r"\boxed{5 m}": "5", r"\boxed{5m}": "5m", "5 apples": "5",
    r"\boxed{x + 2 h}": "x + 2 h", r"\boxed{3\text{i}}": r"3\text{i}", r"\boxed{2 ab}": "2 ab",
    r"\boxed{9.8 \text{ m/s}^2}": "9.8", r"\boxed{\$1,\!800}": "1800", "1 800": "1800",
    r"\boxed{2\pi \text{ cm}}": r"2\pi", r"\boxed{2 \sin x}": r"2 \sin x",
    r"\boxed{\frac{1}{2} abc}": r"\frac{1}{2} abc", r"\boxed{4 \mathbf{v}}": r"4 \mathbf{v}",
}  # fmt: skip

EQUAL = [
    (r"So $x = \boxed{\frac{\sqrt{2}}{2}}$, for 3 reasons.", r"\frac{1}{\sqrt2}"),
    (r"2\sqrt{3}", r"\sqrt{12}"), ("(x+1)^2", "$x^2+2x+1$"), ("She is left with 1/2 of it.", 0.5),
    ("That comes to 2^3 - 1.5 in all.", "6.5"), (r"\boxed{[1, 2)}", "[1,2)"), ("7", [5, 7]),
    ("She makes $1,800 a day.", "9 * 200 = 1800\n#### 1,800"), ("x = 1800", "$1,800"),
    (r"\boxed{3, 1}", r"The roots are 1 and 3: $\boxed{\{1, 3\}}$"), ("1800 cm", "1800"),
    (r"\boxed{\text{Evelyn}}", "Evelyn"), ("2, 1", r"So $\boxed{1}$ and $\boxed{2}$."),
    (r"\boxed{3 1/4}", r"\frac{13}{4}"), ("The plank is 3 1/4 feet long.", "3.25"), ("2½", 2.5),
    (r"\boxed{-3 1/4}", "-3.25"), (r"\boxed{2.5e-3}", "0.0025"), (r"\boxed{0.00002}", "2e-5"),
    (r"\boxed{16\times10^{-20}}", r"1.6\times10^{-19}"), ("6.02e23", r"602 \cdot 10^{21}"),
    ("3×10⁸", "300000000"), ("3√2", r"\sqrt{18}"), ("√(x+1)", r"\sqrt{1+x}"), ("∛8", "2"),
    ("x²+1", "1+x^2"), ("π/2", r"\frac{\pi}{2}"), ("sqrt(2)/2", r"\frac{\sqrt2}{2}"),
    ("2*pi", r"2\pi"), ("x**2", "x^2"), ("x ≤ 5", r"x \le 5"), ("(−∞, 3]", r"(-\infty,3]"),
    ("90°", r"90^\circ"), ("90 degrees", r"90^\circ"), ("0.333333", "1/3"), ("2e - 1", "2e-1"),
    ("12.5%", "0.125"), ("12.5", r"12.5\%"), ("0,5", "1/2"), ("0,125", "1/8"), ("2:4", "1:2"),
    ("2:30 p.m.", r"2:30 \text{ pm}"), ("101", "101_2"), ("101_{2}", "101_2"), ("ba", "ab"),
    (r"\triangle ABC", "ABC"), (r"\boxed{\text{ABC}}", "ABC"), ("5 meters", r"5\text{ m}"),
    (r"\boxed{1/2} or \boxed{0.5}", "1/2"), ("0.1x+0.2x", "0.3x"), ("1.5 million", "1500000"),
    ("2^10", "1024"), (r"\ln 2 + \ln 3", r"\ln 6"), ("3+4i", "4i+3"), ("5!", "120"), ("0.0", "0"),
    (r"\sqrt[3]2", r"2^{1/3}"), (r"\boxed{\text{no solution}}", "no solution"), ("Yes.", True),
    (r"\boxed{0.\overline{3}}", "1/3"), ("The answer is 5!", "5"), (r"\sin^2 1+\cos^2 1", "1"),
    (r"\boxed{\textbf{(C)}\ 12}", "12"), (r"\emptyset", r"\varnothing"), ("x = 2,5", "2.5"),
    (r"\mathrm{e}^{-1}", "1/e"), (r"\frac{1}{2} m v^2", "mv^2/2"),
]  # fmt: skip

DIFFERENT = [
    (r"2\sqrt{3}", 2), ("(x+1)^2", "x^2+1"), (r"\boxed{[1, 2)}", "[1, 2]"), ("3t", "3s"),
    ("x + 2", "x + 2h"), ("2m", "2"), ("3 h", "3 s"), (r"5\text{ cm}", r"5\text{ m}"),
    ("0.0000003", "0.0000001"), (r"3.2\times10^{-19}", r"1.6\times10^{-19}"), ("0", "1e-9"),
    (r"\frac{1}{3^{70}}", r"\frac{1}{3^{71}}"), ("(1, 0.0000003)", "(1, 0.0000001)"), ("1e-9", "0"),
    (r"10^{-20}x", r"2\cdot10^{-20}x"), (r"\pi 10^{-30}", r"e 10^{-30}"), ("10^{60}+1", "10^{60}"),
    (r"\begin{pmatrix}0.0000001\\1\end{pmatrix}", r"\begin{pmatrix}0.0000002\\1\end{pmatrix}"),
    ("ACB", "ABC"), ("BA", "AB"), ("101_2", "101_3"), ("2:30", "1:15"), ("2:30 am", "2:30 pm"),
    ("12 or 13", "12"), ("12 or 13", "13"), ("0.33", "1/3"), ("3 1/4", "31/4"), ("3 1/4", "3/4"),
    ("x²", "2x"), ("3√2", "3"), ("最低气温为-6度。", "6"),
    ("1.5 million", "1.5"), ("listen", "silent"),
    ("x = 0.0000003", "x = 0.0000001"), ("28", "0.28"), (r"\boxed{5 \text{ or more}}", "5"),
    ("2:30 pm", "1:15 pm"), (r"\text{2:30}", r"\text{1:15}"), ("(101)_2", "(101)_3"), ("2R", "2r"),
    (r"\boxed{3 \text{ and } 4}", "3"), ("x^2 = 4", "x^2 = 9"), (r"\infty", r"-\infty"),
    ("R-r", "r-R"), (r"\boxed{2 g h}", "2"), ("e^{-300}", "e^{-301}"), ("e^{-300}", "0"),
]  # fmt: skip


def test_the_final_formula_is_found():
    found = {text: final_formula(text) for text in FORMULAS}
    assert {text: formula and formula.latex for text, formula in found.items()} == FORMULAS


@pytest.mark.parametrize(
    "target", ["1+" * 10_000, r"\frac{1}{", "2 +", "We could not find out what it should be."]
)
def test_a_target_that_is_no_formula_is_refused(target):
    with pytest.raises(UsageError, match="cannot read the target"):
        math(answered("1", target))


@pytest.mark.slow
def test_formulas_are_compared_from_threads():
    needs_module("math_verify")
    cases = [(*pair, 1) for pair in EQUAL] + [(*pair, 0) for pair in DIFFERENT]
    with ThreadPoolExecutor(4) as pool:
        wrong = pool.map(lambda case: misjudged(math, [case]), cases)
    assert [case for found in wrong for case in found] == []
    unclear = ["I do not know.", "The answer is not 7.", r"\boxed{7 +* \frac}"]
    assert read_anyway(math, unclear, 7) == []


@pytest.mark.slow
def test_it_outlives_an_answer_that_never_finishes(monkeypatch):
    needs_module("math_verify")
    monkeypatch.setattr(algebra, "LIMITS", dataclasses.replace(algebra.LIMITS, cpu_seconds=1))
    score = math(answered(r"\boxed{9^{9^{9^{9}}}}", 1))
    assert (score.value, score.unreadable) == (0, True)
    assert score.explanation == "the answer takes too much time or memory to compare"
    assert math(answered("2/2", 1)).value == 1


@pytest.mark.slow
def test_it_hands_no_text_to_python(tmp_path):
    needs_module("math_verify")
    probe = r"""
import sys
from agent_runtime.scorers.algebra_child import load_math_verify, sympy
library = load_math_verify()
for read in (sympy.sympify, sympy.Number, library.parser.parse_expr_cached):
    try:
        read("open('made', 'w')")
    except (SyntaxError, ValueError):
        print("refused")
texts = ["It is 1/2 + 3.5 now", "It is 12", r"$\text{open('made', 'w')} + 0.5$"]
[library.verify(library.parse("$7$"), library.parse(text)) for text in texts]  # for the imports
library.parser.parse_expr_cached.cache_clear()
sys.addaudithook(lambda event, _: event == "exec" and print("evaluated"))
print([library.verify(library.parse("$4$"), library.parse(text)) for text in texts])
"""
    done = subprocess.run(
        [sys.executable, "-c", probe], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == ["refused"] * 3 + ["[True, False, False]"]
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_conclusions_units_and_solved_inequalities():
    needs_module("math_verify")
    tries = [  # an answer, the target that it gives, and one that it does not
        (r"So the area is $25\pi$ when $r = 5$.", r"25\pi", "5"),
        ("The minimum is $4$, attained at $x = 2$.", "4", "2"),
        ("Janet will have $120 after 4 weeks.", "120", "4"),
        ("The derivative is f'(x) = 2x cos(x^2).", r"2x\cos(x^2)", r"\cos(x^2)"),
        (r"\boxed{-2 < x \le 5}", "(-2,5]", "[-2,5]"),
        (r"\boxed{x^2 < 4}", "x^2 < 4", "(-2,2)"),
        (r"\boxed{12\text{ cm}^2}", "12 cm^2", r"12\text{ cm}^3"),
        (r"\boxed{5\text{ m}/\text{s}}", r"5\text{ m/s}", r"5\text{ km/h}"),
        (r"\boxed{30^\circ C}", "30", r"30^\circ F"),
        (r"\boxed{1, 1, 2}", "2,1,1", "1,2,2"),
    ]
    assert misjudged(math, [(answer, right, 1) for answer, right, _ in tries]) == []
    assert misjudged(math, [(answer, wrong, 0) for answer, _, wrong in tries]) == []


def test_an_explanation_after_the_answer_is_not_taken_for_it():
    for answer, is_read in [
        ("The area is $9\\pi$. The radius is 3.", False),
        ("The radius is 3. It covers $9\\pi$.", True),
    ]:
        episode = answered(answer, "9\\pi")
        episode.task["prompt"] = "What is the area?"
        score = math(episode)
        assert (score.value, score.unreadable) == (is_read, not is_read)
