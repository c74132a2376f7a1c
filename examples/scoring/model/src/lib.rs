//! Logistic regression. A table is lines of numbers with commas between them.

use std::fmt;

const ROUNDS: usize = 2000;
const RATE: f64 = 0.1;

/// A weight for each column, and last the bias.
pub struct Model(Vec<f64>);

/// Why a table cannot be used.
pub type Error = &'static str;

impl Model {
    /// Fits rows whose last column is 0 or 1, by gradient descent.
    pub fn train(table: &str) -> Result<Self, Error> {
        let rows = rows(table).collect::<Result<Vec<_>, _>>()?;
        let (count, width) = (rows.len() as f64, rows.first().ok_or("it has no rows")?.len() - 1);
        if rows.iter().any(|row| row.len() != width + 1) {
            return Err("its rows differ in length");
        }
        // Descent needs columns of one scale.
        let mean = |of: &dyn Fn(&[f64]) -> f64| rows.iter().map(|row| of(row)).sum::<f64>() / count;
        let scales = Vec::from_iter((0..width).map(|at| {
            let centre = mean(&|row| row[at]);
            (centre, mean(&|row| (row[at] - centre).powi(2)).sqrt().max(f64::EPSILON))
        }));
        let scaled = Vec::from_iter(rows.iter().map(|row| {
            let inputs =
                row.iter().zip(&scales).map(|(value, (centre, spread))| (value - centre) / spread);
            (Vec::from_iter(inputs), row[width])
        }));
        let mut model = Self(vec![0.0; width + 1]);
        for _ in 0..ROUNDS {
            let errors =
                Vec::from_iter(scaled.iter().map(|(row, truth)| model.chance(row) - truth));
            for ((row, _), error) in scaled.iter().zip(errors) {
                for (weight, value) in model.0.iter_mut().zip(row.iter().chain(&[1.0])) {
                    *weight -= RATE * error * value / count;
                }
            }
        }
        for (at, (centre, spread)) in scales.into_iter().enumerate() {
            model.0[at] /= spread;
            model.0[width] -= model.0[at] * centre;
        }
        Ok(model)
    }

    /// Reads what [`fmt::Display`] wrote.
    pub fn parse(text: &str) -> Result<Self, Error> {
        rows(text).next().ok_or("it is empty")?.map(Self)
    }

    /// A line for each row, with the chance that its last column would be 1.
    pub fn score(&self, table: &str) -> Result<String, Error> {
        let line = |row: Vec<f64>| match row.len() + 1 == self.0.len() {
            true => Ok(format!("{:.3}\n", self.chance(&row))),
            false => Err("a row has the wrong number of columns"),
        };
        rows(table).map(|row| line(row?)).collect()
    }

    fn chance(&self, row: &[f64]) -> f64 {
        let sum: f64 = self.0.iter().zip(row.iter().chain(&[1.0])).map(|(a, b)| a * b).sum();
        1.0 / (1.0 + (-sum).exp())
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", Vec::from_iter(self.0.iter().map(f64::to_string)).join(","))
    }
}

fn rows(table: &str) -> impl Iterator<Item = Result<Vec<f64>, Error>> {
    let number = |field: &str| field.trim().parse().map_err(|_| "a field is not a number");
    let lines = table.trim_start_matches('\u{feff}').lines().map(str::trim);
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(move |line| line.split(',').map(number).collect())
}
