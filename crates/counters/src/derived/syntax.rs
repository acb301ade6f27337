//! Formulas as text: `N0|N1|+|` and `(a + b) / 2`.

use crate::Step;

/// The longest formula, in bytes.
const LONGEST: usize = 1024;

/// A formula's part, before its names are looked up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    /// A number or an operator.
    Step(Step),
}

/// Operators and brackets stand alone. White space and `|` only separate.
fn words(text: &str) -> Result<Vec<&str>, String> {
    if text.len() > LONGEST {
        return Err(format!("it is longer than {LONGEST} bytes"));
    }
    let (is_sign, is_gap) = (|c| "+-*/()".contains(c), |c: char| c == '|' || c.is_whitespace());
    let pieces = text.split(is_gap).flat_map(|piece| piece.split_inclusive(is_sign));
    let words = pieces.flat_map(|piece| match piece.ends_with(is_sign) {
        true => piece.split_at(piece.len() - 1).into(),
        false => [piece, ""],
    });
    Ok(words.filter(|word| !word.is_empty()).collect())
}

fn token(word: &str) -> Result<Token<'_>, String> {
    Ok(Token::Step(match word {
        "+" => Step::Add,
        "-" => Step::Subtract,
        "*" => Step::Multiply,
        "/" => Step::Divide,
        _ if word.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
            let number = word.parse().ok().filter(|number: &f64| number.is_finite());
            Step::Number(number.ok_or_else(|| format!("{word} is not a number"))?)
        }
        _ => return Ok(Token::Name(word)),
    }))
}

pub fn postfix(text: &str) -> Result<Vec<Token<'_>>, String> {
    words(text)?.into_iter().map(token).collect()
}

/// Gives the tokens in postfix order.
pub fn infix(text: &str) -> Result<Vec<Token<'_>>, String> {
    let rank = |word| match word {
        "*" | "/" => 2,
        "(" => 0,
        _ => 1,
    };
    let (mut output, mut waiting, mut wants_value) = (vec![], vec![], true);
    // The end closes a bracket of its own.
    waiting.push("(");
    for word in words(text)?.into_iter().chain([")"]) {
        let follows_value = matches!(word, "+" | "-" | "*" | "/" | ")");
        match (follows_value, wants_value) {
            _ if waiting.is_empty() => return Err("a ( is missing".into()),
            (true, true) => return Err("an operator lacks an operand".into()),
            (false, false) => return Err(format!("an operator is missing before {word}")),
            (false, true) if word == "(" => waiting.push(word),
            (false, true) => output.push(word),
            (true, false) => {
                while let Some(operator) = waiting.pop_if(|last| rank(*last) >= rank(word)) {
                    output.push(operator);
                }
                if word == ")" { _ = waiting.pop() } else { waiting.push(word) }
            }
        }
        wants_value = word == "(" || (follows_value && word != ")");
    }
    if waiting.is_empty() { output.into_iter().map(token).collect() } else { Err("a ) is missing".into()) }
}

fn sign(step: Step) -> &'static str {
    match step {
        Step::Add => "+",
        Step::Subtract => "-",
        Step::Multiply => "*",
        _ => "/",
    }
}

pub fn write_postfix(steps: &[Step]) -> String {
    let write = |step: &Step| match *step {
        Step::Operand(index) => format!("N{index}|"),
        Step::Number(number) => format!("{number}|"),
        operator => format!("{}|", sign(operator)),
    };
    steps.iter().map(write).collect()
}

/// `steps` are a [`Formula`](crate::Formula)'s.
pub fn write_infix(steps: &[Step], name: impl Fn(usize) -> String) -> String {
    // Each text with how tightly it holds together.
    let mut stack: Vec<(String, u8)> = vec![];
    for &step in steps {
        let written = match step {
            Step::Operand(index) => (name(index), 3),
            Step::Number(number) => (number.to_string(), 3),
            operator => {
                let rank = if matches!(operator, Step::Add | Step::Subtract) { 1 } else { 2 };
                let mut take = |least| match stack.pop().unwrap_or_default() {
                    (text, own) if own < least => format!("({text})"),
                    (text, _) => text,
                };
                let right = take(rank + u8::from(matches!(operator, Step::Subtract | Step::Divide)));
                (format!("{} {} {right}", take(rank), sign(operator)), rank)
            }
        };
        stack.push(written);
    }
    stack.pop().unwrap_or_default().0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn infix_follows_the_rules_of_arithmetic() {
        for (text, expected) in [
            ("N0-N1-N2", "N0|N1|-|N2|-|"),
            ("N0 + N1*3", "N0|N1|3|*|+|"),
            ("(N0+N1)/(2*#)", "N0|N1|+|2|#|*|/|"),
            ("((N0))/0.5*N1", "N0 0.5 / N1 *"),
        ] {
            assert_eq!(infix(text).unwrap(), postfix(expected).unwrap());
        }
    }

    #[test]
    fn refuses_what_is_no_formula() {
        for text in ["", "N0 N1 +", "N0+", "*N0", "(N0", "N0)", "N0)+(N1", "()", "N0(N1)", "1x", "1e999"] {
            assert!(infix(text).is_err(), "{text}");
        }
    }

    #[test]
    fn writes_only_the_brackets_that_are_needed() {
        let text = "(1 + 2) * 3 - (4 - 5) + 6 / (7 * 8)";
        let step = |token| if let Token::Step(step) = token { step } else { panic!("{token:?}") };
        let steps: Vec<_> = infix(text).unwrap().into_iter().map(step).collect();
        assert_eq!(write_infix(&steps, |_| String::new()), text);
    }
}
