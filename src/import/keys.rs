//! An assistant's keys: finding them all, so that none slips into a machine, and making providers of those for models.

use std::collections::{BTreeMap, HashSet};

use model::{Kind, NewProvider, Preset};
use secrecy::SecretString;
use serde_json::Value;

use super::assistant::{fields_of, items_of};
use super::report::Remarks;

/// A shorter word is a stand-in such as "ollama", which would be found all over the notes.
const SHORTEST_WORD: usize = 12;
/// Of a password, or of a key that is not only letters.
const SHORTEST_KEY: usize = 6;

/// These protect nothing, and masking them would damage every file that has the word.
const DEFAULT_PASSWORDS: [&str; 6] = ["changeme", "default", "example", "password", "postgres", "secret"];

/// How some services' keys begin.
const KEY_PREFIXES: [&str; 10] =
    ["sk-", "sk_live_", "ghp_", "gho_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "AIza", "ntn_"];

/// The variables that both programs read a provider's key from, each with Ingle's preset for it.
const KEY_VARIABLES: [(&str, &str); 8] = [
    ("ANTHROPIC_API_KEY", "anthropic"),
    ("OPENAI_API_KEY", "openai"),
    ("OPENROUTER_API_KEY", "openrouter"),
    ("GEMINI_API_KEY", "gemini"),
    ("GOOGLE_API_KEY", "gemini"),
    ("DEEPSEEK_API_KEY", "deepseek"),
    ("MISTRAL_API_KEY", "mistral"),
    ("GROQ_API_KEY", "groq"),
];

/// Whether a variable, a field or a flag of this name holds a credential.
pub fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    let is_about_a_secret = ["env", "file", "path", "url", "id"].iter().any(|ending| name.ends_with(ending));
    let has_the_word =
        ["token", "secret", "password", "passwd", "credential", "authorization"].iter().any(|word| name.contains(word));
    let has_a_short_word = name.split(['_', '-']).any(|word| ["key", "keys", "pass", "pat"].contains(&word));
    !is_about_a_secret
        && (has_the_word || has_a_short_word || name.ends_with("key") || ["access", "refresh"].contains(&name.as_str()))
}

/// The keys inside a longer text: after `Bearer`, after a secret's name, or in an address.
pub fn keys_in(text: &str) -> Vec<String> {
    let mut keys = Vec::new();
    for url in text.split_whitespace().filter_map(|word| url::Url::parse(word).ok()) {
        // Some hosts take a token in place of the user's name.
        keys.extend(url.password().or(Some(url.username()).filter(|name| name.len() >= 20)).map(str::to_owned));
    }
    let is_a_separator = |c: char| c.is_whitespace() || "\"'{},=:&?".contains(c);
    let words: Vec<_> = text.split(is_a_separator).filter(|word| !word.is_empty()).collect();
    for pair in words.windows(2) {
        let is_announced = ["Bearer", "Basic"].contains(&pair[0]) || is_secret(pair[0]);
        // A word of a sentence has no digit, and is not this long.
        let is_no_word = pair[1].len() >= 24 || pair[1].len() >= 8 && pair[1].contains(|c: char| c.is_ascii_digit());
        if is_announced && is_no_word && !pair[1].starts_with(['/', '~', '$']) {
            keys.push(pair[1].to_owned());
        }
    }
    keys
}

/// The credentials in a variable or a field.
fn secrets_of(name: &str, value: &str) -> Vec<SecretString> {
    let mut found = keys_in(value);
    if is_secret(name) {
        found.push(value.to_owned());
        // A variable can list several.
        found.extend(value.split([',', ';']).map(str::to_owned));
    }
    found.dedup();
    let is_a_password = name.to_lowercase().contains("pass") || !is_secret(name);
    let is_a_stand_in = |value: &&str| {
        let is_a_word =
            value.len() < SHORTEST_WORD && value.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
        // As in `POSTGRES_PASSWORD=postgres`.
        let is_its_own_name = name.to_lowercase().contains(value);
        is_a_word && (!is_a_password || is_its_own_name || DEFAULT_PASSWORDS.contains(value))
    };
    let values = found.iter().map(|value| value.strip_prefix("Bearer ").unwrap_or(value).trim());
    let values = values.filter(|value| (SHORTEST_KEY..=8192).contains(&value.len()) && !value.contains("${"));
    values.filter(|value| !is_a_stand_in(value)).map(SecretString::from).collect()
}

/// Puts asterisks in place of each word that has the shape of a well-known service's key.
pub fn mask_known_shapes(content: &mut [u8]) {
    for word in content.split_mut(|byte| !byte.is_ascii_alphanumeric() && !b"-_".contains(byte)) {
        let has_the_prefix = KEY_PREFIXES.iter().any(|prefix| word.starts_with(prefix.as_bytes()));
        if has_the_prefix && word.len() >= 24 && word.iter().any(u8::is_ascii_digit) {
            word.fill(b'*');
        }
    }
}

/// The variables of a `.env` file.
#[derive(Default, Clone)]
pub struct Variables(pub BTreeMap<String, String>);

impl Variables {
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let variable = |line: &str| {
            let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
            let value = value.trim();
            let unquoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.split(quote).next());
            Some((name.trim().to_owned(), unquoted.or(value.split(" #").next())?.trim().to_owned()))
        };
        Self(lines.filter_map(variable).filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Puts in the value of each `${NAME}`. `None` if one is not set.
    pub fn expand(&self, text: &str) -> Option<String> {
        let mut pieces = text.split("${");
        let mut expanded = pieces.next()?.to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_once('}')?;
            expanded.extend([self.get(name.trim_start_matches("env:"))?, rest]);
            if expanded.len() > 64 << 10 {
                return None;
            }
        }
        Some(expanded)
    }

    pub fn secrets(&self) -> impl Iterator<Item = SecretString> {
        self.0.iter().flat_map(|(name, value)| secrets_of(name, value))
    }

    pub fn providers(&self) -> impl Iterator<Item = NewProvider> {
        KEY_VARIABLES.into_iter().filter_map(|(variable, preset)| {
            let provider = hosted_provider(preset, self.get(variable)?)?;
            match self.get(&variable.replace("API_KEY", "BASE_URL")) {
                Some(url) => at_address(provider, url),
                None => Some(provider),
            }
        })
    }

    /// Names the variables that have not gone anywhere. `settings` are the assistant's own, which may name some.
    pub fn leave_out_unused(&self, settings: &Value, remarks: &mut Remarks) {
        let settings = settings.to_string();
        // The settings name a variable as `${NAME}` or `${env:NAME}`.
        let named: HashSet<&str> = settings.split('}').filter_map(|before| before.rsplit(['{', ':']).next()).collect();
        for name in self.0.keys() {
            let is_used = name == "TELEGRAM_BOT_TOKEN"
                || KEY_VARIABLES.iter().any(|(known, _)| *known == name.replace("BASE_URL", "API_KEY"))
                || named.contains(name.as_str());
            if !is_used {
                let why = if is_secret(name) || !keys_in(&self.0[name]).is_empty() {
                    "an agent holds no keys. If it needs this one, add it under Secrets, with its host"
                } else {
                    "Ingle has no use for it"
                };
                remarks.leave_out(&format!("The variable {name}"), why);
            }
        }
    }
}

/// Adds each credential that is anywhere in some settings.
pub fn collect_secrets(settings: &Value, secrets: &mut Vec<SecretString>) {
    let nameless = items_of(settings).map(|item| ("", item));
    for (name, value) in fields_of(settings).map(|(name, value)| (name.as_str(), value)).chain(nameless) {
        match value.as_str() {
            Some(text) => secrets.extend(secrets_of(name, text)),
            None => collect_secrets(value, secrets),
        }
    }
}

/// A key that was for a proxy must not be sent to the provider itself. `None` if `url` is no address.
pub fn at_address(provider: NewProvider, url: &str) -> Option<NewProvider> {
    let mut url = url.trim_end_matches('/');
    if provider.preset.as_deref() == Some("anthropic") {
        url = url.trim_end_matches("/v1");
    }
    // Google's own address is for a format that Ingle's preset does not use.
    if url.starts_with("https://generativelanguage.googleapis.com/") {
        return Some(provider);
    }
    Some(NewProvider { base_url: Some(url.parse().ok()?), ..provider })
}

/// What Ingle calls the provider that either program knows by this name.
pub fn provider_name(theirs: &str) -> String {
    let name = match theirs {
        "google" => "gemini",
        "openai-api" => "openai",
        "lmstudio" => "lm-studio",
        other => other.strip_prefix("custom:").unwrap_or(other),
    };
    name.trim().to_lowercase().replace(' ', "-")
}

/// `None` if Ingle has no preset for it.
pub fn hosted_provider(name: &str, key: &str) -> Option<NewProvider> {
    let preset = Preset::named(&provider_name(name)).ok()?.name;
    let (name, key) = (preset.parse().ok()?, key.into());
    Some(NewProvider {
        name,
        preset: Some(preset.to_owned()),
        kind: None,
        base_url: None,
        key,
        headers: Default::default(),
    })
}

/// `api` is the wire format, in either program's words.
pub fn custom_provider(
    name: &str,
    api: Option<&str>,
    url: &str,
    key: &str,
    remarks: &mut Remarks,
) -> Option<NewProvider> {
    let mut url = url.trim_end_matches('/').to_owned();
    let kind = match api.unwrap_or("chat_completions") {
        "openai-completions" | "chat_completions" | "openai_chat" => Ok(Kind::OpenaiChat),
        "openai-responses" | "codex_responses" => Ok(Kind::OpenaiResponses),
        "anthropic-messages" | "anthropic_messages" => {
            url = url.trim_end_matches("/v1").to_owned();
            Ok(Kind::Anthropic)
        }
        "ollama" => {
            url = format!("{}/v1", url.trim_end_matches("/v1"));
            Ok(Kind::OpenaiChat)
        }
        other => Err(base::ids::Invalid(format!("Ingle does not speak {other}"))),
    };
    let provider = kind.and_then(|kind| {
        let (name, base_url) = (provider_name(name).parse()?, Some(url.parse()?));
        Ok(NewProvider { name, preset: None, kind: Some(kind), base_url, key: key.into(), headers: Default::default() })
    });
    provider.inspect_err(|why| remarks.leave_out(&format!("The provider {name}"), why)).ok()
}

/// For a key that the assistant keeps for a provider by name.
pub fn stored_provider(name: &str, is_a_key: bool, key: Option<&str>, remarks: &mut Remarks) -> Option<NewProvider> {
    let provider = key.filter(|_| is_a_key).and_then(|key| hosted_provider(name, key));
    if provider.is_none() {
        let why = match key {
            _ if !is_a_key => {
                "it is a sign-in to a subscription, which works only in that program. Add an API key under Providers"
            }
            None => "its value is kept somewhere else. Add it under Providers",
            Some(_) => "Ingle does not know that provider's address. Add it under Providers",
        };
        remarks.leave_out(&format!("The key for {name}"), why);
    }
    provider
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_found_inside_headers_assignments_and_addresses() {
        for text in [
            "Authorization: Bearer k3y-made-up-1",
            r#"{"Authorization":"Bearer k3y-made-up-1","Version":"2022-06-28"}"#,
            "GITHUB_TOKEN=k3y-made-up-1",
            "url = postgres://ana:k3y-made-up-1@db.example/main",
        ] {
            assert_eq!(keys_in(text), ["k3y-made-up-1"], "{text}");
        }
        assert!(keys_in("Basic instructions: the key ingredients are in ssh://git@host.example/a").is_empty());
        assert!(["OPENAI_API_KEYS", "OPENAI_API_KEY_1", "SMTP_PASS"].into_iter().all(is_secret));
    }

    #[test]
    fn variables_are_read_as_a_shell_would_read_them() {
        let variables = Variables::parse("# keys\nexport A = \"x y\" # mine\nB='#1'\nC=z # note\nD=\n");
        assert_eq!(variables.expand("${A}|${env:B}|${C}").unwrap(), "x y|#1|z");
        assert_eq!(variables.expand("${D}"), None);
    }

    #[test]
    fn every_secret_is_collected() {
        let settings = (0..600).map(|number| serde_json::json!({"token": format!("made-up-{number}")})).collect();
        let mut secrets = Vec::new();
        collect_secrets(&Value::Array(settings), &mut secrets);
        assert_eq!(secrets.len(), 600);
    }
}
