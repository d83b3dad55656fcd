"""A merge never puts together the parts of two databases, or puts conflict markers where git has to read."""

import pytest
from drafts.steps import land, lands_nothing, project, subjects, work
from gate.databases import ADD_ROWS, create, sound_rows, sql
from support import sh


@pytest.fixture
def shop(workspace):
    project(workspace, {".gitignore": "shop.db*\n"})
    create(workspace / "shop.db", 1000, "wal")
    return workspace / "shop.db"


@pytest.mark.more
def test_a_log_does_not_land_on_a_database_that_has_moved_on(workspace, shop):
    work(workspace, sql("shop.db", ADD_ROWS.format(count=1), dies=True))
    sh(workspace, sql("shop.db", ADD_ROWS.format(count=50)))
    assert "shop.db-wal" in lands_nothing(workspace)
    assert sound_rows(shop) == 1050


@pytest.mark.more
def test_reading_a_database_is_no_conflict(workspace, shop):
    work(workspace, "echo draft >> src/a", sql("shop.db", "SELECT count(*) FROM orders", dies=True))
    sh(workspace, sql("shop.db", ADD_ROWS.format(count=50)))
    land(workspace, "--allowed")
    assert sound_rows(shop) == 1050


def test_both_sides_add_to_gits_settings(workspace):
    work(project(workspace), "git branch -q --track drafts main")
    sh(workspace, "git branch -q --track mine main")
    land(workspace, "--allowed")
    assert sh(workspace, "git config branch.drafts.merge; git config branch.mine.merge") == "refs/heads/main\n" * 2


@pytest.mark.more
def test_both_sides_commit_in_a_nested_repository(workspace):
    sh(project(workspace), "git clone -q . inner")
    work(workspace, "git -C inner commit -q --allow-empty -m draft")
    sh(workspace, "git -C inner commit -q --allow-empty -m mine")
    land(workspace)
    assert subjects(workspace / "inner") == ["draft", "mine", "first"]


@pytest.mark.more
def test_a_setting_does_not_end_up_in_the_users_new_section(workspace):
    work(project(workspace), "git config core.abbrev 9")
    sh(workspace, "git branch -q --track mine main")
    assert "git cannot use two versions" in lands_nothing(workspace, "--keep-both")
