use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The most values that a formula may have waiting at once.
const DEEPEST: usize = 32;

/// One step of a formula in postfix order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Step {
    /// The value of the derived event's operand with this index.
    Operand(usize),
    Number(f64),
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// Arithmetic on other events' values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Formula(Vec<Step>);

impl Formula {
    /// Checks that the steps leave one value, and use no more than `operands` operands. The error is the cause.
    pub fn new(steps: Vec<Step>, operands: usize) -> Result<Self, String> {
        let mut depth = 0;
        for step in &steps {
            match step {
                Step::Operand(index) if *index >= operands => return Err(format!("it has no event for N{index}")),
                Step::Operand(_) | Step::Number(_) => depth += 1,
                _ if depth < 2 => return Err("an operator lacks an operand".into()),
                _ => depth -= 1,
            }
            if depth > DEEPEST {
                return Err(format!("it nests deeper than {DEEPEST}"));
            }
        }
        if depth == 1 { Ok(Self(steps)) } else { Err(format!("it leaves {depth} values, not one")) }
    }

    /// In postfix order.
    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    /// In postfix order, each word ending in a bar. `operands` are their names.
    pub fn words(&self, operands: &[String]) -> String {
        let word = |step: &Step| match *step {
            Step::Operand(index) => format!("{}|", operands.get(index).map_or("", String::as_str)),
            step => crate::derived::syntax::write_postfix(&[step]),
        };
        self.0.iter().map(word).collect()
    }

    pub(crate) fn evaluate(&self, mut operand: impl FnMut(usize) -> Result<f64>) -> Result<f64> {
        let (mut stack, mut depth) = ([0.0; DEEPEST], 0);
        for step in &self.0 {
            let mut top_two = || {
                depth -= 2;
                (stack[depth], stack[depth + 1])
            };
            let value = match *step {
                Step::Operand(index) => operand(index)?,
                Step::Number(number) => number,
                operator => match (operator, top_two()) {
                    (Step::Add, (left, right)) => left + right,
                    (Step::Subtract, (left, right)) => left - right,
                    (Step::Multiply, (left, right)) => left * right,
                    (_, (_, 0.0)) => return Err(Error::Undefined),
                    (_, (left, right)) => left / right,
                },
            };
            stack[depth] = value;
            depth += 1;
        }
        Ok(stack[0])
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;

    #[test]
    fn keeps_the_order_of_operands() {
        let formula =
            Formula::new(vec![Operand(0), Operand(1), Subtract, Number(4.0), Multiply, Operand(2), Divide], 3);
        let evaluate = |values: [f64; 3]| formula.as_ref().unwrap().evaluate(|index| Ok(values[index]));
        assert_eq!(evaluate([10.0, 4.0, 3.0]), Ok(8.0));
        assert_eq!(evaluate([10.0, 4.0, 0.0]), Err(Error::Undefined));
    }

    #[test]
    fn refuses_what_could_not_be_evaluated() {
        for steps in [vec![], vec![Operand(1)], vec![Operand(0), Add], vec![Number(1.0); 2], vec![Number(1.0); 33]] {
            assert!(Formula::new(steps, 1).is_err());
        }
    }
}
