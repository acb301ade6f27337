//! Decimal numbers, without the detour through floating point that would round a timestamp.

pub struct Decimal {
    digits: i128,
    /// The power of ten of the last digit that was written.
    pub exponent: i32,
}

impl Decimal {
    pub fn parse(text: &str) -> Option<Self> {
        const DIGITS_KEPT: i128 = 10i128.pow(30);
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let mut number = Self { digits: 0, exponent: exponent.parse::<i16>().ok()?.into() };
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        for (part, is_fraction) in [(whole, false), (fraction, true)] {
            for byte in part.bytes() {
                let digit = char::from(byte).to_digit(10)?;
                if number.digits < DIGITS_KEPT {
                    number.digits = number.digits * 10 + i128::from(digit);
                    number.exponent -= i32::from(is_fraction);
                } else {
                    number.exponent += i32::from(!is_fraction);
                }
            }
        }
        number.digits *= if mantissa.starts_with('-') { -1 } else { 1 };
        (whole.len() + fraction.len() > 0).then_some(number)
    }

    /// Times ten to this power, to the nearest integer.
    pub fn scaled(&self, power: i32) -> Option<i64> {
        let value = match self.exponent + power {
            shift @ 0.. => self.digits.checked_mul(10i128.checked_pow(shift as u32)?)?,
            shift => {
                10i128.checked_pow(shift.unsigned_abs()).map_or(0, |unit| (self.digits + unit / 2).div_euclid(unit))
            }
        };
        value.try_into().ok()
    }
}

/// Also as data frames write one, with a point.
pub fn integer(text: &str) -> Option<i64> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

/// Decimal, or hexadecimal after `0x`.
pub fn unsigned(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn microseconds_become_exact_nanoseconds() {
        for (text, nanoseconds) in [
            ("1712867402348289.001", Some(1_712_867_402_348_289_001)),
            ("1.7128674023482891e15", Some(1_712_867_402_348_289_100)),
            ("-0.5", Some(-500)),
            ("2.9999999999999999999999999999999999999996", Some(3000)),
            ("1e-300", Some(0)),
            ("1e300", None),
            ("9223372036854775.808", None),
            (".", None),
            ("1.2.3", None),
        ] {
            assert_eq!(Decimal::parse(text).and_then(|number| number.scaled(3)), nanoseconds, "{text}");
        }
    }
}
