//! Keeps a secret that was put in the wrong place out of the message about it.

use std::env;
use std::path::Path;

const HIDDEN: &str = "[hidden]";
const QUOTES: [char; 3] = ['"', '\'', '`'];

/// `message`, less any PEM block, any password in a URL, and any word that looks random and is
/// quoted, or comes from this process's arguments or `BELLEROPHON_` variables.
pub fn conceal(message: &str) -> String {
    let ours =
        env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"BELLEROPHON_"));
    let given = env::args_os().skip(1).chain(ours.map(|(_, value)| value));
    conceal_given(message, &Vec::from_iter(given.map(|word| word.to_string_lossy().into_owned())))
}

fn conceal_given(message: &str, given: &[String]) -> String {
    let mut secrets = Vec::from_iter(pem_blocks(message));
    secrets.extend(given.iter().flat_map(|word| word.split('=')).flat_map(random_words));
    // Every other piece is inside a pair of quotes.
    for quote in ['"', '`'] {
        secrets.extend(message.split(quote).skip(1).step_by(2).flat_map(random_words));
    }
    // A CPU's id is public, and a message that calls it one has read it as one.
    secrets.retain(|secret| !message.contains(&format!("CPU {secret}")));
    secrets.sort_by_key(|secret| usize::MAX - secret.len());
    let mut message = message.to_owned();
    for (before, password) in given.iter().flat_map(|word| passwords(word)) {
        message = message.replace(&format!("{before}{password}"), &format!("{before}{HIDDEN}"));
    }
    secrets.iter().fold(message, |message, secret| message.replace(secret, HIDDEN))
}

/// One that has no end runs to the next quote.
fn pem_blocks(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices("-----BEGIN").map(|(start, _)| {
        let rest = text[start..].split(QUOTES).next().unwrap_or_default();
        let end = rest.rfind("-----").filter(|_| rest.contains("-----END"));
        end.map_or(rest, |end| &rest[..end + 5])
    })
}

/// Those of a URL or a connection string, each with the text before it.
fn passwords(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let login = text.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    let in_login = login.and_then(|(login, _)| Some((":", login.split_once(':')?.1)));
    let named = text.split("password=").skip(1).filter_map(|rest| rest.split(['&', ' ']).next());
    let all = in_login.into_iter().chain(named.map(|password| ("password=", password)));
    all.filter(|(_, password)| !password.is_empty())
}

/// The part of a path that exists is no secret, however it looks.
fn random_words(text: &str) -> impl Iterator<Item = &str> {
    let existing = Path::new(text).ancestors().find(|start| start.exists());
    let existing = existing.map_or(0, |start| start.as_os_str().len());
    let in_word = |letter: char| letter.is_ascii_alphanumeric() || "+/_-".contains(letter);
    let rest = text.get(existing..).unwrap_or(text);
    rest.split(move |letter| !in_word(letter)).filter(|word| looks_random(word.as_bytes()))
}

/// Names seldom change between letters and digits, or from small letters to capitals. Keys do at
/// about every other step.
fn looks_random(word: &[u8]) -> bool {
    let is_change = |pair: &&[u8]| {
        pair.iter().all(u8::is_ascii_alphanumeric)
            && (pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
                || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    let changes = word.windows(2).filter(is_change).count();
    word.len() >= 16 && changes >= (word.len() / 6).max(4)
        || word.len() >= 32 && word.iter().all(u8::is_ascii_hexdigit)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn about(word: &str) -> String {
        conceal_given(&format!("cannot read {word}: no"), &[format!("--flag={word}")])
    }

    #[test]
    fn keys_tokens_and_passwords_are_hidden() {
        for (word, shown) in [
            ("-----BEGIN X-----\nab\n-----END X-----", HIDDEN),
            ("tok_9fKq2LmZx7Rt4VbN1c", HIDDEN),
            ("q8Zr/T2mXv+K7dPw/3nYb5Hs=", "[hidden]="),
            (&"0123456789abcdef".repeat(2), HIDDEN),
            ("postgres://me:p@ss@db/keys", "postgres://me:[hidden]@db/keys"),
            ("host=db password=fish user=me", "host=db password=[hidden] user=me"),
        ] {
            assert_eq!(about(word), format!("cannot read {shown}: no"));
        }
        let from_a_file = conceal_given("unknown field `9fKq2LmZx7Rt4VbN1c`", &[]);
        assert_eq!(from_a_file, "unknown field `[hidden]`");
    }

    #[test]
    fn names_and_fingerprints_are_shown() {
        for word in [
            "target/x86_64-fortanix-unknown-sgx/release/app",
            "/Users/Ann/MyProjects/Release2/card.toml",
            "2030-01-31T12:00:00",
            "postgres://me@db:5432/keys",
        ] {
            assert_eq!(about(word), format!("cannot read {word}: no"));
        }
        let id = "0123456789abcdef".repeat(2);
        for (message, given) in [(format!("provider {id}"), ""), (format!("CPU {id}"), &id)] {
            assert_eq!(conceal_given(&message, &[given.into()]), message);
        }
    }
}
