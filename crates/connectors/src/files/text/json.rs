//! JSON Lines: one object a line. Numbers keep the digits that they were written with.

use serde_json::Value as Json;

use super::decode::{Fault, Lines};
use super::{CsvDialect, Rows, Value};

pub fn read(lines: &mut Lines, rows: &mut dyn Rows) -> Result<CsvDialect, Fault> {
    let mut line = String::new();
    while lines.next(&mut line)? {
        if line.trim().is_empty() {
            continue;
        }
        let object = match serde_json::from_str(&line) {
            Ok(Json::Object(object)) => object,
            _ if line.trim_start().starts_with('[') || line.trim() == "{" => {
                return Err(lines.fault("this is a JSON document, and not JSON Lines, which has one object a line"));
            }
            Ok(_) => return Err(lines.fault("this is not a JSON object")),
            Err(error) if error.is_eof() => {
                return Err(lines.fault("it ends inside an object; the file may be cut short"));
            }
            Err(error) => return Err(lines.fault(format!("this is not JSON, from character {}", error.column()))),
        };
        for (name, value) in &object {
            let column = rows.column(name).map_err(|why| lines.fault(why))?;
            match value {
                Json::Null => {}
                Json::Bool(flag) => rows.value(column, Value::Text(if *flag { "true" } else { "false" })),
                Json::Number(number) => rows.value(column, Value::Number(number.as_str())),
                Json::String(text) => rows.value(column, Value::String(text)),
                nested => rows.value(column, Value::Nested(&nested.to_string())),
            }
        }
        if !rows.end_row().map_err(|why| lines.fault(why))? {
            break;
        }
    }
    Ok(CsvDialect { delimiter: b',', quotes_everything: false })
}
