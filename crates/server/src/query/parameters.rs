//! A query's text, held to its limits, and its parameters. They are put in before planning, as a table function needs its
//! arguments then.

use arrow::array::Array;
use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use crate::{Error, Result};

const MAX_BYTES: usize = 1 << 20;
/// A chain such as `1+1+1…` nests as deep as it is long, and even dropping its tree recurses that deep.
const MAX_OPERATORS: usize = 2_000;
#[rustfmt::skip]
const OPERATOR_WORDS: [&str; 29] = [
    "AND", "OR", "XOR", "NOT", "IS", "IN", "BETWEEN", "LIKE", "ILIKE", "RLIKE", "REGEXP", "SIMILAR", "MATCH", "MEMBER",
    "OVERLAPS", "OPERATOR", "DIV", "NOTNULL", "AT", "COLLATE", "CASE", "UNION", "EXCEPT", "INTERSECT", "MINUS", "JOIN",
    "APPLY", "PIVOT", "UNPIVOT",
];
const MAX_PARAMETERS: usize = 10_000;

pub struct Statement<'a> {
    sql: &'a str,
    /// Each placeholder's bytes in `sql`, and the parameter that it stands for.
    placeholders: Vec<(std::ops::Range<usize>, usize)>,
}

impl<'a> Statement<'a> {
    pub fn parse(sql: &'a str) -> Result<Self> {
        if sql.len() > MAX_BYTES {
            return Err(Error::Invalid(format!("a query may have at most {} MiB", MAX_BYTES >> 20)));
        }
        let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location();
        let tokens = tokens.map_err(|error| Error::Invalid(format!("this is not SQL: {error}")))?;
        if tokens.iter().filter(|token| is_operator(&token.token)).count() > MAX_OPERATORS {
            return Err(Error::Invalid(format!(
                "a query may have at most {MAX_OPERATORS} operators; use IN for a long list"
            )));
        }
        // The tokenizer counts lines and characters.
        let mut characters = sql.char_indices();
        let mut line = 1;
        let mut column = 1;
        let mut placeholders = Vec::new();
        for token in &tokens {
            let Token::Placeholder(name) = &token.token else { continue };
            let number = match name.as_str() {
                "?" => Some(placeholders.len() + 1),
                numbered => numbered[1..].parse().ok(),
            };
            let number = number.filter(|number| (1..=MAX_PARAMETERS).contains(number));
            let number = number.ok_or(Error::Invalid(format!(
                "`{name}` is not a parameter; write ? or $1, up to ${MAX_PARAMETERS}"
            )))?;
            for (start, character) in characters.by_ref() {
                let is_here = (line, column) == (token.span.start.line, token.span.start.column);
                (line, column) = if character == '\n' { (line + 1, 1) } else { (line, column + 1) };
                if is_here {
                    placeholders.push((start..start + name.len(), number - 1));
                    break;
                }
            }
        }
        Ok(Self { sql, placeholders })
    }

    pub fn parameter_count(&self) -> usize {
        self.placeholders.iter().map(|(_, index)| index + 1).max().unwrap_or(0)
    }

    pub fn bind(&self, literals: &[String]) -> Result<String> {
        let wanted = self.parameter_count();
        let given = literals.len();
        if wanted != given {
            return Err(Error::Invalid(format!("the statement takes {wanted} parameters, and was given {given}")));
        }
        // A long value in many places would multiply.
        if self.placeholders.iter().map(|(_, index)| literals[*index].len()).sum::<usize>() > MAX_BYTES {
            return Err(Error::Invalid(format!(
                "a query may have at most {} MiB, with its parameters",
                MAX_BYTES >> 20
            )));
        }
        Ok(self.with(|index| literals[index].clone()))
    }

    /// `value` gives the SQL for a parameter, by its index from 0.
    pub fn with(&self, value: impl Fn(usize) -> String) -> String {
        let mut bound = String::new();
        let mut from = 0;
        for (place, index) in &self.placeholders {
            bound += &format!("{} {} ", &self.sql[from..place.start], value(*index));
            from = place.end;
        }
        bound + &self.sql[from..]
    }
}

fn is_operator(token: &Token) -> bool {
    use Token::*;
    match token {
        Word(word) => OPERATOR_WORDS.iter().any(|name| word.value.eq_ignore_ascii_case(name)),
        Number(..)
        | SingleQuotedString(_)
        | HexStringLiteral(_)
        | Placeholder(_)
        | Whitespace(_)
        | Comma
        | Period
        | LParen
        | RParen => false,
        _ => true,
    }
}

/// The first value of `array`, as SQL.
pub fn literal(array: &dyn Array) -> Result<String> {
    use DataType::*;
    let Some(text) = tieout_engine::texts(&array.slice(0, 1))?.pop().flatten() else { return Ok("NULL".into()) };
    let quoted = tieout_engine::quote(&text);
    Ok(match array.data_type() {
        Utf8 | LargeUtf8 | Utf8View | Dictionary(..) => quoted,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => format!("X'{}'", text.trim_start_matches("\\x")),
        Boolean => text,
        exact if exact.is_integer() || exact.is_numeric() && !exact.is_floating() => format!("({text})"),
        nested if nested.is_nested() => return Err(Error::Invalid(format!("a parameter cannot be {nested}"))),
        other => format!("arrow_cast({quoted}, {})", tieout_engine::quote(&other.to_string())),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each piece, and what it becomes when every parameter is `X`.
    const PIECES: [(&str, &str); 10] = [
        ("? ", " X  "),
        ("$1 ", " X  "),
        ("'?''$1' ", "'?''$1' "),
        ("\"é?\" ", "\"é?\" "),
        ("-- ? 漢\n", "-- ? 漢\n"),
        ("/* $2\r\n */", "/* $2\r\n */"),
        ("'😀\n' ", "'😀\n' "),
        ("\r\n", "\r\n"),
        ("\t", "\t"),
        ("a = ", "a = "),
    ];

    #[test]
    fn only_placeholders_are_replaced_wherever_they_are() {
        for seed in 0..2_000 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let (sql, expected): (String, String) =
                (0..rng.usize(..12)).map(|_| PIECES[rng.usize(..PIECES.len())]).unzip();
            assert_eq!(Statement::parse(&sql).unwrap().with(|_| "X".into()), expected, "{sql:?}");
        }
    }
}
