"""`graphc plan --advise`."""

import json

import pytest

from graphc._command.main import main
from tests.reports.plans import first_by_default, little_effort
from tests.reports.test_advice import chain


@pytest.fixture
def plan(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chain().save("net.json")

    def run(flags, batch=4):
        assert main(["plan", "net.json", f"--shape=data={batch},3,32,24", *flags.split()]) == 0
        output, messages = capfd.readouterr()
        assert messages == ""
        return output

    with little_effort():
        yield run


@pytest.mark.parametrize("mode", first_by_default("--gpu", "--train"))
def test_each_points_flags_give_its_plan(plan, mode):
    document = json.loads(plan(f"{mode} --budget min --no-tile --batch-for 8MiB --json"))
    options = document["options"]
    assert (document["model"], options["size_bytes"]) == ("net.json", 8 * 2**20)
    assert {"plain", "tile"} <= {x["method"] for x in options["points"]}
    assert options["batches"]
    for point in options["points"] + options["batches"]:
        pasted = json.loads(plan(f"{mode} {point['argument']} --json", point.get("batch", 4)))
        assert pasted["total_bytes"] == point["total_bytes"]


def test_the_advice_follows_the_plan_and_goes_into_the_page(plan, tmp_path):
    output = plan("--advise --html plan.html")
    before, hint, after = plan("").partition(
        "; --advise or options() shows what a budget would save"
    )
    assert hint
    assert output.startswith(f"{before}{after}\nOptions, with the argument to give graphc plan")
    assert "--thorough takes longer" in output
    assert "--budget none --bfloat16" in (tmp_path / "plan.html").read_text(encoding="utf-8")


def test_a_size_that_means_nothing(plan, capfd):
    with pytest.raises(SystemExit):
        plan("--batch-for min")
    assert "'min' is not a size above zero" in capfd.readouterr().err
