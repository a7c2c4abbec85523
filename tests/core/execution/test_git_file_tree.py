"""`FileTree` detects that its root directory has been replaced."""

from pathlib import Path

from muntin.core.execution.git.file_tree import FileTree


def test_tree_is_not_at_root_behind_a_symlinked_ancestor(tmp_path: Path) -> None:
    parent = tmp_path.resolve() / "parent"
    (parent / "root").mkdir(parents=True)
    tree = FileTree(parent / "root")
    assert tree.is_at_root
    parent.symlink_to(parent.rename(tmp_path / "moved"))
    assert not tree.is_at_root


def test_tree_is_not_at_root_after_its_directory_is_recreated(tmp_path: Path) -> None:
    (root := tmp_path.resolve() / "root").mkdir()
    tree = FileTree(root)
    root.rmdir()
    root.mkdir()
    assert not tree.is_at_root
