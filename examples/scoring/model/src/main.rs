//! Trains a model on the table in standard input, or scores that table as the service would.

use std::error::Error;
use std::{env, fs, io};

use model::Model;

fn main() -> Result<(), Box<dyn Error>> {
    let args = Vec::from_iter(env::args().skip(1));
    let table = || io::read_to_string(io::stdin());
    match &Vec::from_iter(args.iter().map(String::as_str))[..] {
        ["train"] => print!("{}", Model::train(&table()?)?),
        ["score", weights] => {
            print!("{}", Model::parse(&fs::read_to_string(weights)?)?.score(&table()?)?)
        }
        _ => return Err("usage: model train | model score WEIGHTS".into()),
    }
    Ok(())
}
