//! Counts the lines and words of a packed file, under the label in the variable LABEL.

use std::{env, io};

use bellerophon_sdk::{exit, files, variable};

fn main() -> io::Result<()> {
    let Some(path) = env::args().nth(1) else {
        eprintln!("usage: count FILE");
        exit(2);
    };
    let (lines, words) = count(files::read_to_str(&path)?);
    println!("{}: {lines} lines, {words} words", variable("LABEL").unwrap_or(&path));
    Ok(())
}

fn count(text: &str) -> (usize, usize) {
    (text.lines().count(), text.split_whitespace().count())
}

#[test]
fn a_blank_line_has_no_words() {
    assert_eq!(count("one two\n\nthree\n"), (3, 3));
}
