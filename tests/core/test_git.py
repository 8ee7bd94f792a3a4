import pytest

from bench_lib.core.git import current_commit, path_in_origin
from tests.helpers import commit, git, write_files


def test_only_changes_outside_the_results_make_a_tree_dirty(tmp_path):
    head = commit(tmp_path, {"data.py": ""})
    write_files(tmp_path, {"results/runs/a.json": "", "kept/runs/a.json": ""})
    found = current_commit(tmp_path, tmp_path / "kept")
    assert (found.hash, found.dirty) == (head, False)
    write_files(tmp_path, {"data.py": "changed"})
    assert current_commit(tmp_path, tmp_path / "kept").dirty


def test_there_is_no_commit_outside_a_repository(tmp_path):
    assert current_commit(tmp_path) is None


@pytest.mark.parametrize(
    "origin",
    [
        "git@example.invalid:acme/shop.git",
        "ssh://git@example.invalid:2222/acme/shop",
        "https://me:token@example.invalid/acme/shop.git/",
    ],
)
def test_a_folder_has_one_place_however_its_repository_was_cloned(tmp_path, origin):
    commit(tmp_path, {"vision/train.py": ""})
    git(tmp_path, "remote", "add", "origin", origin)
    assert str(path_in_origin(tmp_path)) == "/example.invalid/acme/shop"
    assert str(path_in_origin(tmp_path / "vision")) == "/example.invalid/acme/shop/vision"


def test_a_local_clone_has_the_path_in_origin_what_it_was_cloned_from(tmp_path):
    commit(tmp_path / "shop", {"train.py": ""})
    git(tmp_path, "clone", "shop", "copy")
    assert (
        path_in_origin(tmp_path / "copy") == path_in_origin(tmp_path / "shop") == tmp_path / "shop"
    )
