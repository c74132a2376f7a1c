//! Paths stay inside, the tree stays a tree, and the budget is exact.

mod support;

use bellerophon_tree::Error::*;
use bellerophon_tree::{At, Id, Packed, Tree};

/// The cost of a node, and of a name of one byte.
const NODE: usize = 256;
const NAME: usize = 258;

fn sample(budget: usize) -> (Tree<'static>, Id) {
    let tree = Tree::new(&Packed::parse(support::sample().leak()).unwrap(), budget);
    let root = tree.mounts()[0].1;
    (tree, root)
}

fn at(folder: Id, path: &str) -> At<'_> {
    At(folder, path.as_bytes())
}

#[test]
fn no_operation_leaves_the_folder_where_its_path_starts() {
    let (mut tree, root) = sample(1 << 20);
    let [a, file] = ["a", "file"].map(|path| tree.find(at(root, path), true).unwrap());
    tree.create_link(at(a, "here"), b".").unwrap();
    tree.create_link(at(a, "new"), b"../made").unwrap();
    let ways = ["..", "../file", "/file", "b/../../file", "here/../file", "../a/b", "back/x"];
    for way in ways.map(|path| at(a, path)).into_iter().chain([at(root, "up/file")]) {
        let outcomes = [
            tree.find(way, false).err(),
            tree.create_file(way, false).err(),
            tree.create_folder(way).err(),
            tree.create_link(way, b"x").err(),
            tree.add_name(way, file).err(),
            tree.remove_file(way).err(),
            tree.remove_folder(way).err(),
            tree.rename(way, at(a, "x")).err(),
            tree.rename(at(a, "b"), way).err(),
        ];
        assert_eq!(outcomes, [Some(Outside); 9], "{}", way.1.escape_ascii());
    }
    assert_eq!(tree.find(at(a, "back"), true), Err(Outside));
    assert_eq!(tree.find(at(root, "a/back"), true), Ok(file));
    assert_eq!(tree.create_file(at(a, "new"), true), Err(Outside));
    assert_eq!(tree.create_link(at(a, "x"), b"/file"), Err(Outside));
    assert_eq!(tree.create_file(at(file, "x"), true), Err(NotFolder));
}

#[test]
fn only_a_folder_has_a_slash_after_it() {
    let (mut tree, root) = sample(1 << 20);
    assert_eq!(tree.create_file(at(root, "file/x"), true), Err(NotFolder));
    assert_eq!(tree.create_file(at(root, "new/"), true), Err(NotFound));
    tree.create_folder(at(root, "new/")).unwrap();
}

#[test]
fn a_path_is_bounded_in_links_and_in_length() {
    let (mut tree, root) = sample(1 << 20);
    assert_eq!(tree.find(at(root, "loop"), true), Err(Loop));
    tree.create_link(at(root, "l"), b".").unwrap();
    let find = |path: String| tree.find(at(root, &path), true).err();
    assert_eq!([40, 41].map(|n| find("l/".repeat(n))), [None, Some(Loop)]);
    assert_eq!([255, 256].map(|n| find("n".repeat(n))), [Some(NotFound), Some(TooLong)]);
    assert_eq!([4095, 4096].map(|n| find(format!(".{}", "/".repeat(n)))), [None, Some(TooLong)]);
    assert_eq!(tree.create_file(at(root, "a\0"), true), Err(Invalid));
}

#[test]
fn a_folder_has_one_name_and_is_never_inside_itself() {
    let (mut tree, root) = sample(1 << 20);
    let [a, b] = ["a", "a/b"].map(|path| tree.find(at(root, path), true).unwrap());
    for to in [at(root, "a/c"), at(root, "a/b/c"), at(b, "c"), at(root, "a/b")] {
        assert_eq!(tree.rename(at(root, "a"), to), Err(Invalid));
    }
    assert_eq!(tree.rename(at(root, "a/b"), at(root, "a")), Err(NotEmpty));
    assert_eq!(tree.rename(at(root, "a/b"), at(root, "file")), Err(NotFolder));
    assert_eq!(tree.rename(at(root, "file"), at(root, "a/b")), Err(IsFolder));
    assert_eq!(tree.rename(at(root, "file"), at(root, "new/")), Err(NotFolder));
    assert_eq!(tree.rename(at(root, "a"), at(root, "./a")), Ok(()));
    assert_eq!(tree.add_name(at(b, "c"), a), Err(IsFolder));
    assert_eq!(tree.remove_folder(at(root, "a")), Err(NotEmpty));
    assert_eq!(tree.remove_folder(at(b, ".")), Err(Invalid));
    assert_eq!(tree.create_folder(at(root, "file")), Err(Exists));
}

#[test]
fn a_folder_that_was_moved_or_removed_opens_no_way_out() {
    let (mut tree, root) = sample(1 << 20);
    let (b, other) = (tree.find(at(root, "a/b"), true).unwrap(), tree.mounts()[1].1);
    tree.hold(b);
    tree.rename(at(root, "a/b"), at(other, "moved")).unwrap();
    assert_eq!(tree.find(at(b, "../other"), true), Err(Outside));
    assert_eq!(tree.find(at(other, "moved/.."), true), Ok(other));

    tree.remove_folder(at(other, "moved")).unwrap();
    assert_eq!(tree.find(at(b, ".."), true), Err(Outside));
    assert_eq!(tree.create_file(at(b, "x"), true), Err(NotFound));
    assert_eq!(tree.rename(at(root, "file"), at(b, "x")), Err(NotFound));
    tree.release(b);
    assert_eq!((tree.stat(b), tree.used()), (Err(NotFound), 0));
}

#[test]
fn the_budget_is_exact_and_comes_back_with_the_last_name_and_hold() {
    let (mut tree, root) = sample(NODE + NAME + 10);
    let file = tree.create_file(at(root, "f"), true).unwrap();
    tree.write(file, 8, b"ab").unwrap();
    tree.rename(at(root, "f"), at(root, "g")).unwrap();
    assert!(!tree.ran_out_of_space());
    let refusals = [
        tree.write(file, 9, b"cd").err(),
        tree.write(file, u64::MAX, b"c").err(),
        tree.resize(file, 11).err(),
        tree.rename(at(root, "g"), at(root, "gg")).err(),
        tree.add_name(at(root, "h"), file).err(),
        tree.create_folder(at(root, "h")).err(),
    ];
    assert!(refusals == [Some(NoSpace); 6] && tree.ran_out_of_space());

    tree.hold(file);
    tree.remove_file(at(root, "g")).unwrap();
    assert_eq!((tree.contents(file), tree.used()), (Ok(&b"\0\0\0\0\0\0\0\0ab"[..]), NODE + 10));
    tree.resize(file, 3).unwrap();
    assert_eq!(tree.used(), NODE + 3);
    tree.release(file);
    assert_eq!(tree.used(), 0);
    assert_eq!(tree.create_link(at(root, "l"), b"eleven long"), Err(NoSpace));
}

#[test]
fn a_packed_file_costs_nothing_until_it_is_written() {
    let (mut tree, root) = sample(4);
    let file = tree.find(at(root, "file"), true).unwrap();
    assert_eq!(tree.write(file, 0, b"j"), Err(NoSpace));
    tree.resize(file, 4).unwrap();
    tree.remove_file(at(root, "loop")).unwrap();
    assert_eq!(tree.used(), 0);
    tree.write(file, 0, b"b").unwrap();
    assert_eq!((tree.contents(file), tree.used()), (Ok(&b"bell"[..]), 4));
}

#[test]
fn a_heap_that_is_smaller_than_the_budget_gives_no_space() {
    let (mut tree, root) = sample(usize::MAX);
    let file = tree.find(at(root, "file"), true).unwrap();
    assert_eq!(tree.resize(file, 1 << 62), Err(NoSpace));
    assert_eq!((tree.contents(file), tree.used()), (Ok(&b"hello"[..]), 0));
}
