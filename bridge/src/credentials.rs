//! Guesses from a name and a value whether they are a credential.

const CREDENTIAL_PARTS: [&str; 9] =
    ["PASSWORD", "PASSWD", "PASSPHRASE", "SECRET", "TOKEN", "CREDENTIAL", "APIKEY", "PRIVATE", "CONNECTION"];
const CREDENTIAL_ENDINGS: [&str; 8] = ["PASS", "PWD", "PW", "KEY", "AUTH", "DSN", "CREDS", "SALT"];

pub fn looks_like_a_credential(name: &str, value: &str) -> bool {
    let name = name.to_uppercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    let url_with_password = |value: &str| {
        let authority = value.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
        authority.is_some_and(|(user, _)| user.contains(':'))
    };
    CREDENTIAL_PARTS.iter().any(|part| name.contains(part))
        || words.any(|word| CREDENTIAL_ENDINGS.iter().any(|ending| word.ends_with(ending)))
        || url_with_password(value)
}
