"""What a model wrote reads the same after each platform has applied its own markup."""

import re

import pytest

from tests.channels.render.reading import SPLIT, STANDARD, assert_sendable, styled

AS_WRITTEN = r"""
2*3*4 and __init__.py
2 * 3 * 4, $5 or $10, 3~5 or 8~9, max_open_files
width*height*depth, (a+b)*(c+d)*e, 2*-3*.5, 5%*2*n!*3, π*r*r
x**2 + y**2 = 2**3**4, a**b + c**d, (a+b)**(n-1) + c**(n)
{a}*{b}*{c}, |x|*|y|*|z|
so -_- or ^_^ or >_< or ^_^
3米*4米*5米，长*宽*高
总价是单价*数量*折扣，即（单价+运费）*数量*（1-折扣）
単価*数量*割引、高さ*横幅*奥行き, 단가*수량*할인, 单价*qty*折扣
*.py,*.js and *.tar.* or *.*
src/**/*.py and tests/**/test_*.py
**/node_modules/** and **/*.ts, dist/**
删除*.log和*.tmp文件
/var/*/logs/*/x, src/*test*, *_test.go and *-dev*
^a.*b.*$ or ^c$|^d$
COUNT(*) and SUM(*), a[*] or b[*], "*" or "*"
f(*args, **kwargs), /* note */
char* a, int *b
4111-****-****-1234, 138****1234, j***@e***.com, f***ing s***
Name (____), age (____)
__name__ == "__main__", obj.__class__.__name__, __tests__/a.js, __FILE__
pkg/__pycache__/__init__.pyc 和__init__方法
_draft_.txt, /_next_/, self._a_ and self._b_
C:\Users\me\.config\app.json
C:\Program Files (x86)\My App\_internal\.cache\#1\[a]\(b)
D:\ and E:\$Recycle.Bin\*.tmp, C:\*\*\x
\\server\share\.hidden and \\wsl$\Ubuntu\_x
\\?\C:\_a, \\.\pipe\_b, \\nas
%APPDATA%\.minecraft, $env:USERPROFILE\_vimrc, ..\..\_build, .\.venv\Scripts, ~\.ssh
site\_build\html and repo\.git
\d+\.\d+ or example\.com
¯\_(ツ)_/¯
* * * * *
* * * * * *
* * * * * /usr/bin/backup --all
* */2 * * *
* 9-17 * * MON-FRI
*/5 */2 * * *
0 0 * * *
>= 5 items
>100 ms
>>> print(1)
$5-$10, $HOME/$USER, US$5 or CA$7, 5$ or 6$, $a+$b, ${a}${b}, $$ and $$$
costs $5, or x$
$\unknown{a_1}*b*c_2$
$$\begin{pmatrix} a & b \\ c & d \end{pmatrix}$$
$\sqrt[3]{x}$, $\binom{n}{k}$, $\overline{AB}$, $a \not= b$, $\frac{a}$, $\hat{ab}$
00:ab:cd:ef:12:34 at 12:30:45
""".strip().split("\n")


def read(name, markdown):
    [part] = SPLIT[name](markdown)
    return styled(name, part)


@pytest.mark.parametrize(
    "text",
    [
        *AS_WRITTEN,
        "+ cheap\n+ fast\n- loud",
        "Go to C:\\temp\\\nand look",
        "Use this:\n* * * * *\n* * * * 1\nThat is all",
    ],
)
def test_text_is_read_as_written(name, text):
    assert read(name, text) == (text, [])


@pytest.mark.parametrize(
    ("markdown", "text", "style", "stretch"),
    [
        ("*emphasis* and \\*escapes\\*", "emphasis and *escapes*", "italic", "emphasis"),
        ("_it_ a\\_b \\[1\\] \\(see above\\)", "it a_b [1] (see above)", "italic", "it"),
        ("**注意：**明天下雨。", "注意：明天下雨。", "bold", "注意"),
        ("含**「重点」**内容", "含「重点」内容", "bold", "重点"),
        ('他说**"好"**了', '他说"好"了', "bold", '"好"'),
        ("**마크다운(Markdown)**의 문법", "마크다운(Markdown)의 문법", "bold", "마크다운(Markdown)"),
        ("增长**50%**以上", "增长50%以上", "bold", "50%"),
        ("~~旧的。~~新的", "旧的。新的", "strikethrough", "旧的"),
        ("这是*重点*内容", "这是重点内容", "italic", "重点"),
        ("これは*重要*です", "これは重要です", "italic", "重要"),
        ("*重点*内容", "重点内容", "italic", "重点"),
        ("**单价*数量*折扣**", "单价*数量*折扣", "bold", "单价*数量*折扣"),
        ("**Note:**text", "Note:text", "bold", "Note:"),
        ("**2*3*4**", "2*3*4", "bold", "2*3*4"),
        ("*so 2*3 is six.*", "so 2*3 is six.", "italic", "so 2*3 is six."),
        ("**x**2**", "x**2", "bold", "x**2"),
        ("**__init__.py**", "__init__.py", "bold", "__init__.py"),
        ("**C:\\temp\\** here", "C:\\temp\\ here", "bold", "C:\\temp\\"),
        ("**src/** and", "src/ and", "bold", "src/"),
        ("**/help** or", "/help or", "bold", "/help"),
        ("**.env**", ".env", "bold", ".env"),
        ("**API**s", "APIs", "bold", "API"),
        ("Hyper**T**ext", "HyperText", "bold", "T"),
        ('"*Dune*"', '"Dune"', "italic", "Dune"),
        ("(*see above*)", "(see above)", "italic", "see above"),
    ],
)
def test_emphasis_is_still_emphasis(name, markdown, text, style, stretch):
    shown, [(found_style, found)] = read(name, markdown)
    assert (shown, found_style, found.strip("：。「」")) == (text, style, stretch)


@pytest.mark.parametrize(
    ("markdown", "text"),
    [
        (r"Settings $\rightarrow$ Privacy", "Settings → Privacy"),
        (r"A$\to$B, $ \Rightarrow $ C", "A→B, ⇒ C"),
        (r"$3 \times 4 \le 12 \ne \pi r^2$", "3 × 4 ≤ 12 ≠ πr²"),
        (r"\(x\) and $y$ in \(\mathbb{R}^n\)", "x and y in ℝⁿ"),
        (r"$E = mc^2$, H$_2$O, $90^\circ$, $10^{-3}$, $x_i$", "E = mc², H₂O, 90°, 10⁻³, xᵢ"),
        (r"$\frac{a+b}{2c}$, $2\frac{1}{2}$, $\frac{1}{2} x$", "(a+b)/(2c), 2(1/2), (1/2) x"),
        (r"$e^{a+b}$, $\sqrt{x+1}$, $\sqrt{2}x$, $\sin\theta$", "e^(a+b), √(x+1), √(2)x, sin θ"),
        (r"$5 \text{ km} \approx 50\%$ for $\$3 \cdot 2$", "5 km ≈ 50% for $3 · 2"),
        ("\\[\nx = \\frac{-b \\pm \\sqrt{b^2 - 4ac}}{2a}\n\\]", "x = (-b ± √(b² - 4ac))/(2a)"),
        ("$$a*b*c = 1$$", "a*b*c = 1"),
        (r"5$\times$3, $5\%$, $2x$, $x_{max}$, $1{,}000$", "5×3, 5%, 2x, x_(max), 1,000"),
        (r"$5 or $\infty$", "$5 or ∞"),
    ],
)
def test_simple_latex_becomes_unicode(name, markdown, text):
    assert read(name, markdown) == (text, [])


@pytest.mark.parametrize("code", [r"`$\rightarrow$`", "```\n$\\to$ \\(x\\) 2*3*4\n```", r"$5 `\alpha$`"])
def test_latex_in_code_is_untouched(name, code):
    [part] = SPLIT[name](code)
    assert code.replace("`", "").strip() in part.text.replace("`", "")


def test_a_product_of_names_in_code_keeps_its_stars(name):
    [part] = SPLIT[name]("`a`*`b`*`c`")
    assert part.plain.replace("\\", "") == "a*b*c"


@pytest.mark.parametrize("indent", ["", " ", "  ", "   ", "    ", "\t"])
@pytest.mark.parametrize("start", ["", "Plan:\n", "1. Hall\n\n"])
def test_a_numbered_section_is_not_glued_to_the_one_above(name, start, indent):
    [part] = SPLIT[name](f"{start}2. Rooms:\n\n{indent}• a\n{indent}• b\n3. Garden:\n\n{indent}• c\n4. Roof")
    assert "• b\n\n3. Garden:" in part.text
    assert "• c\n\n4. Roof" in part.text


def test_nor_is_a_bold_one(name):
    assert read(name, "**2. Rooms:**\n\n    • a\n**3. Garden:**")[0] == "2. Rooms:\n\n• a\n\n3. Garden:"


def test_a_list_keeps_numbers_that_a_platform_would_count_anew(name):
    assert read(name, "1. a\n3. b\n6. c") == ("1. a\n3. b\n6. c", [])
    [part] = SPLIT[name]("3. a\n   - x\n2. b\n\ntext\n\n7. c\n8. d")
    if name != "telegram":
        assert re.findall(r"<ol[^>]*>", STANDARD.render(part.text)) == ['<ol start="7">']
        assert "<p>2. b</p>" in STANDARD.render(part.text)


def test_a_schedule_in_or_after_a_list_keeps_its_stars():
    [part] = SPLIT["telegram"]("- * * * * *\n\n* one\n* * * * *\n\n* * *")
    assert part.text == "• * * * * *\n\n• one\n\n* * * * *\n\n────────────"


@pytest.mark.parametrize(
    "piece", ["$\\frac{", "\\(", "$" + "{" * 290 + "\\pi$", "C:\\a ", "__a", "**/", "2. a\n", "\\a"]
)
def test_endless_openers_render(piece):
    assert_sendable("telegram", SPLIT["telegram"](piece * (6000 // len(piece))))


def test_a_star_in_an_address_gains_no_backslash_on_discord():
    [part] = SPLIT["discord"]("Allow https://a.bc/api/* for 2*3")
    assert part.text == "Allow https://a.bc/api/* for 2\\*3"
