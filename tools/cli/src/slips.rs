//! Slips that would show or destroy a key or an input. Every command's arguments pass through here.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap::ArgMatches;
use disk::FileKind;
use documents::Membership;

use crate::developer::{KEY_VARIABLE, own_key_path};
use crate::error::{Error, Result};
use crate::program::Mount;

/// Refuses a key that stands for a path or a name, before it is repeated, stored or made a file's name.
pub fn refuse_pasted_keys() -> Result<()> {
    // What follows `--` is the program's own.
    let words = Vec::from_iter(env::args_os().skip(1).take_while(|word| word != "--"));
    let is_key = |text: &OsString| {
        let text = text.as_encoded_bytes();
        let after_flag = text.splitn(2, |&byte| byte == b'=').last().unwrap_or_default();
        disk::is_key(text) || disk::is_key(after_flag)
    };
    // Without quotes, the shell has split it.
    if words.iter().any(is_key) || is_key(&words.join(OsStr::new(" "))) {
        return Err(Error::usage(format!(
            "an argument holds a key itself, where other users can see it; give the path of its file, or put a signing key in {KEY_VARIABLE}"
        )));
    }
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("BELLEROPHON_") && name != KEY_VARIABLE && is_key(&value) {
            return Err(Error::usage(format!("{name} holds a key, which only {KEY_VARIABLE} may")));
        }
    }
    Ok(())
}

/// Refuses an `--output` that is one of the command's other paths, or a key.
pub fn check_output(mut matches: &ArgMatches) -> Result<()> {
    let mut command = "";
    while let Some(inner) = matches.subcommand() {
        (command, matches) = inner;
    }
    let Ok(Some(output)) = matches.try_get_one::<PathBuf>("output") else { return Ok(()) };
    let (renews, in_place) = match command {
        "reencrypt" | "balance" => (Some(FileKind::Package), "package"),
        "backup" | "delegate" => (Some(FileKind::Bundle), ""),
        "add" => (Some(FileKind::document::<Membership>()), ""),
        _ => (None, ""),
    };
    let mut inputs = Vec::from_iter(own_key_path().into_iter().chain(["/dev/stdin".into()]));
    for id in matches.ids().map(|id| id.as_str()).filter(|id| !["output", in_place].contains(id)) {
        if let Ok(Some(paths)) = matches.try_get_many::<PathBuf>(id) {
            inputs.extend(paths.cloned());
        } else if let Ok(Some(named)) = matches.try_get_many::<(String, PathBuf)>(id) {
            inputs.extend(named.map(|(_, path)| path.clone()));
        } else if let Ok(Some(mounts)) = matches.try_get_many::<Mount>(id) {
            inputs.extend(mounts.map(|mount| mount.dir.clone()));
        }
    }
    Ok(disk::check_output(output, &inputs, renews)?)
}
