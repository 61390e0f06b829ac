//! Evaluates offsets such as `7*4` and `90/24/60` in exact rational arithmetic.

/// A numerator and a denominator.
type Fraction = (i128, i128);

/// Returns the value of `text` multiplied by `scale`, truncated toward zero.
pub(super) fn evaluate_offset(text: &str, scale: i64) -> Result<i64, String> {
    let mut parser = Parser { rest: text };
    parser
        .parse_sum()
        .filter(|_| parser.rest.trim().is_empty())
        .and_then(|(numerator, denominator)| numerator.checked_mul(scale.into())?.checked_div(denominator))
        // The caller may negate the result.
        .and_then(|value| i64::try_from(value).ok().filter(|value| *value != i64::MIN))
        .ok_or_else(|| format!("cannot evaluate `{}`: use integers with + - * / and parentheses", text.trim()))
}

/// A recursive descent parser. Its methods return `None` on a syntax error, an overflow or a division by zero.
struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    /// Consumes the next character if it is one of `symbols`.
    fn consume_symbol(&mut self, symbols: &str) -> Option<char> {
        let rest = self.rest.trim_start();
        let symbol = rest.chars().next().filter(|c| symbols.contains(*c))?;
        self.rest = &rest[1..];
        Some(symbol)
    }

    fn parse_sum(&mut self) -> Option<Fraction> {
        let (mut numerator, mut denominator) = self.parse_product()?;
        while let Some(sign) = self.consume_symbol("+-") {
            let (term_numerator, term_denominator) = self.parse_product()?;
            let addend = term_numerator.checked_mul(denominator)?.checked_mul(if sign == '-' { -1 } else { 1 })?;
            numerator = numerator.checked_mul(term_denominator)?.checked_add(addend)?;
            denominator = denominator.checked_mul(term_denominator)?;
        }
        Some((numerator, denominator))
    }

    fn parse_product(&mut self) -> Option<Fraction> {
        let (mut numerator, mut denominator) = self.parse_factor()?;
        while let Some(operator) = self.consume_symbol("*/") {
            let factor = self.parse_factor()?;
            let (multiplier, divisor) = if operator == '/' { (factor.1, factor.0) } else { factor };
            numerator = numerator.checked_mul(multiplier)?;
            denominator = denominator.checked_mul(divisor).filter(|denominator| *denominator != 0)?;
        }
        Some((numerator, denominator))
    }

    fn parse_factor(&mut self) -> Option<Fraction> {
        match self.consume_symbol("+-(") {
            Some('+') => self.parse_factor(),
            Some('-') => {
                self.parse_factor().and_then(|(numerator, denominator)| Some((numerator.checked_neg()?, denominator)))
            }
            Some(_) => self.parse_sum().filter(|_| self.consume_symbol(")").is_some()),
            None => {
                let input = self.rest.trim_start();
                self.rest = input.trim_start_matches(|c: char| c.is_ascii_digit());
                Some((input[..input.len() - self.rest.len()].parse().ok()?, 1))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fractions_are_exact_until_the_final_truncation() {
        assert_eq!(evaluate_offset("90/24/60", 1440), Ok(90));
        assert_eq!(evaluate_offset(" 1 + 2 * -(1/3 - 2) ", 3), Ok(13));
        assert_eq!(evaluate_offset("-7/2", 1), Ok(-3));
    }

    #[test]
    fn syntax_errors_overflow_and_division_by_zero_are_rejected() {
        for text in ["", "1.5", "(1", "1 2", "1/(1/0)", "9223372036854775808", "-9223372036854775808"] {
            assert!(evaluate_offset(text, 1).is_err(), "{text}");
        }
    }
}
