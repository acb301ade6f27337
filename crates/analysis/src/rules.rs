//! The rule files of AMD's rocpd validator, with its verdicts. That is a Python program, and values compare as there.

use std::cmp::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::Value;
use tachos_trace::{Cell, Trace};

#[derive(Debug, Deserialize)]
pub struct RuleFile {
    pub required_tables: Vec<Rule>,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "RuleKeys")]
pub struct Rule(RuleKeys);

#[derive(Debug, Deserialize)]
struct RuleKeys {
    name: Option<String>,
    name_prefix: Option<String>,
    required_columns: Vec<String>,
    min_rows: Option<f64>,
    #[serde(default)]
    validation_queries: Vec<Check>,
}

impl TryFrom<RuleKeys> for Rule {
    type Error = &'static str;

    fn try_from(keys: RuleKeys) -> Result<Self, Self::Error> {
        let has_one_name = keys.name.is_some() != keys.name_prefix.is_some();
        has_one_name.then_some(Self(keys)).ok_or("a rule needs exactly one of `name` and `name_prefix`")
    }
}

#[derive(Debug, Deserialize)]
struct Check {
    query: String,
    /// Named, so that a missing key is not taken for null.
    #[serde(deserialize_with = "Value::deserialize")]
    expected_result: Value,
    comparison: Option<String>,
    description: String,
    error_message: String,
    #[serde(default)]
    gpu_category_to_skip: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Passed,
    Failed,
    Skipped,
    /// It cannot be judged, and nothing after it is.
    Stopped,
}

#[derive(Debug)]
pub struct Verdict {
    pub status: Status,
    pub subject: String,
    pub description: String,
    /// Why it did not pass.
    pub message: String,
    pub query: String,
    pub comparison: String,
    pub expected: Value,
    pub actual: Value,
}

impl Verdict {
    pub fn new(subject: &str, description: &str) -> Self {
        Self {
            status: Status::Passed,
            subject: subject.into(),
            description: description.into(),
            message: String::new(),
            query: String::new(),
            comparison: "equals".into(),
            expected: Value::Null,
            actual: Value::Null,
        }
    }

    pub fn unless(self, holds: bool, message: &str) -> Self {
        if holds { self } else { Self { status: Status::Failed, message: message.into(), ..self } }
    }
}

pub struct Validator<'a> {
    trace: Trace,
    time_limit: Duration,
    started: Arc<Mutex<Instant>>,
    skipped_categories: &'a [String],
    tables: Vec<String>,
}

type Result<T, E = tachos_trace::Error> = std::result::Result<T, E>;

impl<'a> Validator<'a> {
    pub fn new(mut trace: Trace, time_limit: Duration, skipped_categories: &'a [String]) -> Result<Self> {
        let tables = texts(&trace, "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view')")?;
        let started = Arc::new(Mutex::new(Instant::now()));
        let shared = started.clone();
        trace.interrupt_when(move || shared.lock().is_ok_and(|started| started.elapsed() > time_limit))?;
        Ok(Self { trace, time_limit, started, skipped_categories, tables })
    }

    /// It goes on after a failure, and ends with the first verdict that stops the run.
    pub fn validate(&self, rules: &[Rule]) -> Result<Vec<Verdict>> {
        let mut verdicts = Vec::new();
        for Rule(rule) in rules {
            let (name, prefix) = (rule.name.as_deref(), rule.name_prefix.as_deref());
            let is_meant =
                |table: &&String| prefix.map_or(Some(table.as_str()) == name, |prefix| table.starts_with(prefix));
            if !self.tables.iter().any(|table| is_meant(&table)) {
                let subject = name.map_or_else(|| format!("{}*", prefix.unwrap_or_default()), String::from);
                let verdict = Verdict {
                    expected: "present".into(),
                    actual: "absent".into(),
                    ..Verdict::new(&subject, "It exists")
                };
                verdicts.push(verdict.unless(false, "The file has no such table or view"));
            }
            for table in self.tables.iter().filter(is_meant) {
                verdicts.push(self.shape(rule, table)?);
                let has_shape = verdicts.last().is_some_and(|verdict| verdict.status == Status::Passed);
                for check in rule.validation_queries.iter().filter(|_| has_shape) {
                    verdicts.push(self.check(check, table)?);
                    if verdicts.last().is_some_and(|verdict| verdict.status == Status::Stopped) {
                        return Ok(verdicts);
                    }
                }
            }
        }
        Ok(verdicts)
    }

    /// The inner error is the SQL's, and the outer one the file's.
    fn timed<T>(&self, run: impl FnOnce() -> Result<T>) -> Result<Result<T, String>> {
        let now = Instant::now();
        *self.started.lock().expect("nothing panics with it") = now;
        match run() {
            Err(tachos_trace::Error::Query(_)) if now.elapsed() > self.time_limit => {
                Ok(Err(format!("it was stopped at the time limit of {:?} (--timeout)", self.time_limit)))
            }
            Err(tachos_trace::Error::Query(cause)) => Ok(Err(cause)),
            other => other.map(Ok),
        }
    }

    fn value(&self, sql: &str) -> Result<Result<Cell, String>> {
        self.timed(|| {
            let mut query = self.trace.query(sql)?;
            let column = query.columns().iter().position(|name| name == "count").unwrap_or(0);
            Ok(query.rows().next().transpose()?.map_or(Cell::Null, |mut row| row.swap_remove(column)))
        })
    }

    fn shape(&self, rule: &RuleKeys, table: &str) -> Result<Verdict> {
        let query = format!("SELECT name FROM pragma_table_info('{}')", table.replace('\'', "''"));
        let columns = self.timed(|| texts(&self.trace, &query))?.unwrap_or_default();
        let missing: Vec<_> =
            rule.required_columns.iter().filter(|column| !columns.contains(column)).cloned().collect();
        if !missing.is_empty() {
            let (expected, verdict) =
                (rule.required_columns.clone().into(), Verdict::new(table, "It has the required columns"));
            let verdict = Verdict { query, comparison: "includes".into(), expected, actual: columns.into(), ..verdict };
            return Ok(verdict.unless(false, &format!("These columns are missing: {}", missing.join(", "))));
        }
        let least = rule.min_rows.unwrap_or(1.0).ceil() as i64;
        let check = Check {
            query: format!("SELECT count(*) FROM \"{}\"", table.replace('"', "\"\"")),
            expected_result: least.into(),
            comparison: Some("greater_than_or_equal".into()),
            description: "It has the required columns and rows".into(),
            error_message: "It has too few rows".into(),
            gpu_category_to_skip: Vec::new(),
        };
        self.check(&check, table)
    }

    fn check(&self, check: &Check, table: &str) -> Result<Verdict> {
        let mut verdict = Verdict {
            query: check.query.replace("{table_name}", table),
            comparison: check.comparison.clone().unwrap_or("equals".into()),
            expected: check.expected_result.clone(),
            ..Verdict::new(table, &check.description)
        };
        if let Some(category) = check.gpu_category_to_skip.iter().find(|name| self.skipped_categories.contains(name)) {
            return Ok(Verdict { status: Status::Skipped, message: format!("It is not for {category}"), ..verdict });
        }
        let actual = match self.value(&verdict.query)? {
            Ok(actual) => actual,
            Err(cause) => return Ok(verdict.unless(false, &format!("The query failed: {cause}"))),
        };
        let order = order(&actual, &verdict.expected);
        let is_equal = order == Some(Ordering::Equal) || actual == Cell::Null && verdict.expected.is_null();
        verdict.actual = match actual {
            Cell::Null => Value::Null,
            Cell::Integer(number) => number.into(),
            Cell::Real(number) => number.into(),
            Cell::Text(text) => text.into(),
            Cell::Blob(bytes) => bytes.into(),
        };
        let holds = match verdict.comparison.as_str() {
            "equals" => Some(is_equal),
            "not_equals" => Some(!is_equal),
            "greater_than" => order.map(Ordering::is_gt),
            "greater_than_or_equal" => order.map(Ordering::is_ge),
            "less_than" => order.map(Ordering::is_lt),
            "less_than_or_equal" => order.map(Ordering::is_le),
            other => {
                return Ok(Verdict {
                    status: Status::Stopped,
                    message: format!("`{other}` is no known comparison"),
                    ..verdict
                });
            }
        };
        Ok(match holds {
            Some(holds) => verdict.unless(holds, &check.error_message),
            None => Verdict {
                status: Status::Stopped,
                message: format!("{} and {} have no order", verdict.actual, verdict.expected),
                ..verdict
            },
        })
    }
}

fn texts(trace: &Trace, sql: &str) -> Result<Vec<String>> {
    let text = |mut row: Vec<Cell>| if let Some(Cell::Text(text)) = row.pop() { text } else { String::new() };
    trace.query(sql)?.rows().map(|row| row.map(text)).collect()
}

/// Only two numbers or two texts have one. A truth value is a number.
fn order(actual: &Cell, expected: &Value) -> Option<Ordering> {
    let whole = expected.as_bool().map(i128::from).or(expected.as_number().and_then(serde_json::Number::as_i128));
    match (actual, whole) {
        (Cell::Text(text), _) => Some(text.as_str().cmp(expected.as_str()?)),
        (Cell::Integer(number), Some(whole)) => Some(i128::from(*number).cmp(&whole)),
        (Cell::Integer(number), None) => (*number as f64).partial_cmp(&expected.as_f64()?),
        (Cell::Real(number), _) => number.partial_cmp(&whole.map(|whole| whole as f64).or(expected.as_f64())?),
        (Cell::Null | Cell::Blob(_), _) => None,
    }
}
