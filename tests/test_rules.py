import json
import pkgutil
import re
from importlib import import_module

import pytest

from onnxdiff import rules
from onnxdiff.findings import Rule
from tests.support import ROOT, cli

CATALOGUE = rules.catalogue()


def test_no_two_rules_share_an_id():
    modules = [
        import_module(f"onnxdiff.rules.{module.name}") for module in pkgutil.iter_modules(rules.__path__)
    ]
    defined = {rule for module in modules for rule in vars(module).values() if isinstance(rule, Rule)}
    assert sorted(rule.id for rule in defined) == sorted(CATALOGUE)


def test_every_rule_has_a_kebab_case_id_and_whole_sentences():
    for rule in CATALOGUE.values():
        assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", rule.id)
        assert rule.explanation.endswith("."), rule.id
        assert rule.remedy.endswith("."), rule.id


def test_the_listing_has_every_rule():
    code, out, _ = cli("rules")
    assert code == 0
    listed = re.findall(r"^  (\S+) +(breaking|warning|info) ", out, re.MULTILINE)
    assert sorted(listed) == sorted((rule.id, rule.severity) for rule in CATALOGUE.values())
    records = json.loads(cli("rules", "--format", "json").out)["data"]["rules"]
    assert {record["id"]: Rule(**record) for record in records} == CATALOGUE


def test_every_rule_is_explained_with_its_remedy():
    for rule in CATALOGUE.values():
        summary = json.loads(cli("rules", rule.id, "--format", "json").out)["summary"]
        assert (summary["meaning"], summary["remedy"]) == (rule.explanation, rule.remedy)
        assert ("undecided" in summary) == rule.undecided


@pytest.mark.parametrize("typed", ["attribute-changed", "ATTRIBUTE_CHANGED", "[attribute-changed]"])
def test_an_id_is_found_as_people_type_or_paste_it(typed):
    code, out, _ = cli("rules", typed)
    assert code == 0
    assert CATALOGUE["attribute-changed"].remedy in out


@pytest.mark.parametrize(
    ("typed", "hint"), [("atribute-changed", "did you mean attribute-changed"), ("zzz", "'onnxdiff rules'")]
)
def test_an_unknown_id_is_bad_usage(typed, hint):
    code, out, err = cli("rules", typed)
    assert (code, out) == (2, "")
    assert hint in err


def test_the_docs_page_is_current():
    page = (ROOT / "docs" / "rules.md").read_text("utf-8")
    assert page == cli("rules", "--format", "markdown").out, (
        "run: onnxdiff rules --format markdown > docs/rules.md"
    )
    assert all(f"| `{rule_id}` |" in page for rule_id in CATALOGUE)
