//! Reads who may call the service, and how its ports are protected.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::fields::Fields;
use super::{GateMode, Secret};

const SHORTEST_TOKEN: usize = 16;

named_enum! {
    pub enum Role { Ingest = "ingest", Consumer = "consumer", Investigator = "investigator", Admin = "admin" }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    /// By the name that history records. With none, nobody is asked for one.
    pub tokens: BTreeMap<String, Token>,
    pub tls: Option<Tls>,
    pub public_metrics: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub secret: Secret,
    pub role: Role,
    pub is_held_to_strict: bool,
}

/// PEM files.
#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

pub fn read(fields: Fields<'_>, folder: &Path) -> Access {
    let fields = fields.only(&["tokens", "tls", "public_metrics"]);
    let tokens = fields.named("tokens", |all, name| token(all.child(name)?));
    // Half of an edit must not open the service to everyone.
    if fields.has("tokens") && fields.names("tokens").is_empty() {
        fields.refuse("tokens", "`tokens` lists none; remove the key if callers are to need no token");
    }
    for (name, token) in &tokens {
        if let Some((first, _)) = tokens.iter().find(|(other, held)| *other < name && held.secret == token.secret) {
            fields.refuse("tokens", format!("`{first}` and `{name}` have the same token"));
        }
    }
    let tls = fields.child("tls").and_then(|tls| {
        let tls = tls.only(&["certificate", "key"]);
        let [certificate, key] = ["certificate", "key"].map(|name| tls.required::<PathBuf>(name));
        Some(Tls { certificate: folder.join(certificate?), key: folder.join(key?) })
    });
    Access { tokens, tls, public_metrics: fields.optional("public_metrics").unwrap_or(false) }
}

fn token(fields: Fields<'_>) -> Option<Token> {
    let fields = fields.only(&["token", "role", "gate"]);
    let secret = fields.required::<String>("token");
    let role = fields.required("role");
    // A secret that was read from a file often ends in a line break.
    let secret = secret.as_deref().map(str::trim);
    if secret.is_some_and(|text| text.len() < SHORTEST_TOKEN || !text.bytes().all(|byte| byte.is_ascii_graphic())) {
        fields.refuse("token", format!("a token has at least {SHORTEST_TOKEN} ASCII characters, and no space"));
    }
    let gate = fields.optional::<GateMode>("gate");
    if gate.is_some_and(|mode| mode != GateMode::Strict) {
        fields.refuse("gate", "a token can only be held to `strict`");
    }
    Some(Token { secret: secret?.parse().ok()?, role: role?, is_held_to_strict: gate.is_some() })
}
