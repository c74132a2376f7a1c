//! `bellerophon host packages`.

use daemon::stored::{self, Listed, Standing};
use documents::time::show;
use launch::Host;
use launch::request::GetReport;
use serde::Serialize;

use crate::error::Result;
use crate::ui;

#[derive(Serialize)]
struct Row {
    name: String,
    state: &'static str,
    major_epoch: u32,
    expires: String,
    /// When the epoch that it waits for begins.
    opens_from: Option<String>,
}

pub fn print(host: &Host) -> Result<()> {
    let keys = super::ask(host, GetReport)?.keys;
    let rows = Vec::from_iter(stored::list(host, keys.as_ref(), crate::now())?.iter().map(row));
    if ui::wants_json() {
        return ui::print_json(&serde_json::json!({ "packages": rows }));
    }
    ui::print(format_args!("{:8} {:21} name", "state", "expires"))?;
    rows.iter().try_for_each(|Row { name, state, expires, opens_from, .. }| {
        let from = opens_from.as_ref().map(|from| format!(" (opens from {from})"));
        ui::print(format_args!(
            "{state:8} {expires:21} {}{}",
            ui::plain(name),
            from.unwrap_or_default()
        ))
    })
}

fn row(Listed { path, header, standing, .. }: &Listed) -> Row {
    let (state, waits_for) = match standing {
        Standing::Live => ("live", None),
        Standing::Waiting(major) => ("waiting", Some(*major)),
        Standing::Expired => ("expired", None),
        Standing::Lost => ("lost", None),
        Standing::Foreign => ("foreign", None),
    };
    Row {
        name: path.file_name().unwrap_or_default().to_string_lossy().into(),
        state,
        major_epoch: header.major.0,
        expires: show(header.expires),
        opens_from: waits_for.map(|major| show(header.identity.manufacturer.schedule.start(major))),
    }
}
