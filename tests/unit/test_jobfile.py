"""Job files and lists, as editors really save them."""

import json

import pytest

from dibs.jobfile import read_jobs, read_lines
from dibs_shared.errors import BadInput
from dibs_shared.spec import make_spec

CLEAN = "command: [echo, 'a b']\nafter_any: [1]\nmem: 1G\n"


@pytest.fixture
def specs(tmp_path):
    def read(content):
        (tmp_path / "job").write_bytes(content if isinstance(content, bytes) else content.encode())
        return [make_spec(job) for job in read_jobs(str(tmp_path / "job"))]

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "# Title\n\n---\n" + CLEAN + "\n---\n",
        "Command: echo 'a b'\nAFTER-ANY: 1\n--mem: 1G",
        '{\n\t"command": ["echo", "a b"],\n\t"after-any": [1], "mem": "1G"}',
        "- <<: {mem: 1G}\n  command:\n  - echo\n  - a b\n  after_any: 1",
        "<<: [{mem: 1G}, {mem: 2G, after_any: 1}]\ncommand: [echo,'a b']",
        '{"command": ["echo", "a b"], "after_any": [1], "mem": "1G", "output": null, "name": null}',
    ],
)
def test_other_spellings_give_the_same_job(specs, content):
    assert specs(content) == specs(CLEAN)


def test_yamls_traps_change_no_value(specs):
    (spec,) = specs("command: [true, no, 010, 1e3, null, 1:30]\narray: 1-10:2\ntime: 1:30:00\nname: off")
    assert spec.command == ["true", "no", "010", "1e3", "null", "1:30"]
    assert (spec.indices.size, spec.time, spec.name) == (5, "1:30:00", "off")


def test_a_name_stands_for_each_job_above_that_has_it(specs):
    jobs = ["name: a", "name: 'b, c'", "name: a", "after: ['b, c', 7], after-any: 'a, 8'"]
    last = specs("".join(f"- {{command: x, {job}}}\n" for job in jobs))[-1]
    assert (last.after, last.after_any) == ([-2, 7], [-3, -1, 8])


def test_what_is_quoted_or_plainly_meant_is_no_trap(specs):
    (spec,) = specs("""command: [expr,1,2]\nname: &n 3 - 1\nenv: {A: "", B: "0,1", C: *n, D: !!str 010, E: '#f'}""")
    assert (spec.command, spec.name) == (["expr", "1", "2"], "3 - 1")
    assert spec.env == {"A": "", "B": "0,1", "C": "3 - 1", "D": "010", "E": "#f"}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (CLEAN + "mem: 2G", "line 4: 'mem' was already given on line 3"),
        (CLEAN + "after-any: 2", "line 4: 'after-any' is given twice"),
        (CLEAN + "time: 1:30", "line 4: time: 1:30 could be hours or minutes"),
        (CLEAN + "env: {CARDS: 0,1}", "line 4: '1' has no value.*comma"),
        (CLEAN + "env:\n  COLOUR: #fff", "line 5: 'COLOUR' has no value.*#"),
        (CLEAN + "env:\n  A: 1\n  A: 2", "line 6: 'A' was already given on line 5"),
        (CLEAN + "env: {A: !secret word}", "line 4: YAML would drop the tag !secret"),
        ("command: [test, ! -e, file]", "line 1: YAML would drop the tag !"),
        (CLEAN + "name: &co ltd", "line 4: YAML would drop &co"),
        ("command: [fit, --layers, 64,128]", "line 1: YAML would split 64,128"),
        ("command: [echo]\nmem:\u00a01G\ncpus: 1", "Line 2 has a no-break space"),
        ("command:\n- echo\n  - hi", "line 2: YAML would join the next line"),
        (CLEAN + "time:", "line 4: 'time' has no value"),
        ("command: [echo\nmem: 1G", "line 2"),
        ("command: [echo, {}]", r"line 1: command: .*quotes"),
        ("command: cat a | wc", r"line 1: command: there is no shell to read '\|'"),
        ("command: echo 'a", "line 1: command: No closing quotation"),
        ("{command: a, after: b}\n---\n{command: a, name: b}", "line 1: after: no job above this one has the name 'b'"),
        ("- {command: a, name: a}\n" * 1001 + "- {command: a, after: a}\n" * 1000, "line 2001: .* dependencies"),
        ("just words", "expected lines such as"),
        ("", "holds no job"),
        (b"name: caf\xe9", "Save it as UTF-8"),
        ("[" * 50, "nested deeper"),
        ("[" * 100_000, "line 1: .*(deep|depth)"),
        (
            "a: &a [x, x]\n"
            + "".join(f"{'a' * n}: &{'a' * n} [*{'a' * (n - 1)}, *{'a' * (n - 1)}]\n" for n in range(2, 60)),
            "more values",
        ),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_broken_file_is_refused_with_its_cause(specs, content, expected):
    with pytest.raises(BadInput, match=expected):
        specs(content)


def test_a_utf16_list_is_refused_by_name(tmp_path):
    (tmp_path / "list").write_text("a\nb\n", encoding="utf-16")
    with pytest.raises(BadInput, match="UTF-16"):
        read_lines(str(tmp_path / "list"))


def test_json_with_an_escaped_emoji(tmp_path):
    command = ["echo", "\U0001f680", "\\ud83d\\ude80"]
    (tmp_path / "job.json").write_text(json.dumps({"command": command}))
    assert read_jobs(str(tmp_path / "job.json")) == [{"command": command}]


@pytest.mark.parametrize(
    ("content", "items", "warning"),
    [
        (b"\xef\xbb\xbfa b\r\n\r\n\xef\xbb\xbf010\r\n \r\n", ["a b", "010"], ""),
        (b"caf\xe9", ["caf\udce9"], "line 1: the task gets 'caf\\udce9', with bytes that are not UTF-8.\n"),
        (b"a\rb", ["a", "b"], ""),
        (b"a\nb \nc \n", ["a", "b ", "c "], "line 2: the task gets 'b ', with the blank at its end.\n"),
        (b'"a,b"\r\n', ['"a,b"'], """line 1: the task gets '"a,b"', with its quotes.\n"""),
    ],
)
def test_a_lists_lines_are_kept_as_they_are_with_a_word_on_what_is_easily_missed(
    tmp_path, capsys, content, items, warning
):
    (tmp_path / "list").write_bytes(content)
    assert read_lines(str(tmp_path / "list")) == items
    assert capsys.readouterr().err.partition("list, ")[2] == warning


@pytest.mark.parametrize("style", ["|", ">", ""])
def test_a_backslash_continues_a_command_as_in_a_shell(specs, style):
    (spec,) = specs(f"command: {style}\n  python x.py \\\n  --lr 1 'a \\ b' c\\ d\n")
    assert spec.command == ["python", "x.py", "--lr", "1", "a \\ b", "c d"]


@pytest.mark.parametrize("command", ["echo \u201ca b\u201d", "[cut, --cols, name,age]", "[fit, 0.1,-0.2]"])
def test_what_would_be_split_against_its_look_is_refused(specs, command):
    with pytest.raises(BadInput, match="quote"):
        specs(f"command: {command}")
