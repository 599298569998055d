//! Programs that take a password by a short flag or by position, where no name gives it away.

use crate::{
    credential_names::{Kind, Place, classify},
    secret_or_plain::{is_secret, secret_start},
};

/// How a program takes its password.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    /// `-pS`. With a space after the flag, it asks, and the next word is a database.
    Mysql,
    /// After this flag, with or without a space.
    Flag(&'static str),
    /// `-u user:S`.
    Curl,
    /// After this flag come the user, this separator and the password. With no flag, an `@` marks that argument.
    Login(&'static str, char),
    /// After so many further arguments that are no flags.
    Position(u8),
    /// Any other that is given a user by `-u`. Its `-p` may be a port or a path.
    WithUser,
    /// `htpasswd -b file user S`.
    Last,
}

impl Program {
    pub fn named(word: &str) -> Option<Self> {
        Some(match word {
            "mysql" | "mysqladmin" | "mysqldump" | "mysqlcheck" | "mysqlimport" | "mysqlpump" | "mysqlsh" => {
                Self::Mysql
            }
            "mariadb" | "mariadb-admin" | "mariadb-dump" | "mariabackup" | "xtrabackup" => Self::Mysql,
            "mongo" | "mongosh" | "mongodump" | "mongorestore" | "mongoexport" | "mongoimport" => Self::Flag("-p"),
            "sshpass" | "login" | "cqlsh" | "rabbitmqadmin" | "cypher-shell" | "couchbase-cli" => Self::Flag("-p"),
            "redis-cli" | "valkey-cli" | "keydb-cli" | "redis-benchmark" => Self::Flag("-a"),
            "ldapsearch" | "ldapadd" | "ldapmodify" | "ldapdelete" | "ldapwhoami" | "ldappasswd" => Self::Flag("-w"),
            "sqlcmd" | "bcp" | "mosquitto_pub" | "mosquitto_sub" | "ipmitool" => Self::Flag("-P"),
            "lftp" => Self::Login("-u", ','),
            "smbclient" | "rpcclient" | "smbget" => Self::Login("-U", '%'),
            "sqlplus" | "expdp" | "impdp" | "rman" => Self::Login("", '/'),
            "curl" | "etcdctl" => Self::Curl,
            "add_user" | "change_password" | "authenticate_user" => Self::Position(1),
            "htpasswd" | "mosquitto_passwd" => Self::Last,
            _ => return None,
        })
    }

    /// What is known of the program after one more argument.
    pub fn after(program: Option<Self>, argument: &str) -> Option<Self> {
        Self::at_end_of(argument).or(match program {
            Some(Self::Position(left)) => left.checked_sub(1).map(Self::Position),
            None if argument == "-u" => Some(Self::WithUser),
            program => program,
        })
    }

    /// The program of a path or an image, such as `/usr/bin/mysql` or `bitnami/mysql:8`.
    pub fn at_end_of(path: &str) -> Option<Self> {
        let name = path.bytes().rposition(|byte| byte == b'/').map_or(path, |slash| &path[slash + 1..]);
        Self::named(name.bytes().position(|byte| matches!(byte, b':' | b'@')).map_or(name, |end| &name[..end]))
    }
}

/// Where the secret begins in an argument, given the one before it.
pub fn secret_in_argument(program: Option<Program>, previous: &str, argument: &str) -> Option<usize> {
    let is_flag = |text: &str| text.starts_with('-') && !text.contains(['=', ' ']);
    let password_from = |start: usize| is_secret(Kind::Password, &argument[start..]).then_some(start);
    let by_program = match program {
        Some(Program::Position(0)) => password_from(0),
        Some(Program::WithUser) if previous == "-p" && !argument.contains('/') => {
            secret_start(Kind::Possible, argument)
        }
        Some(Program::Mysql) if argument.starts_with("-p") => password_from(2),
        Some(Program::Flag(flag)) if previous == flag && !argument.starts_with("--") => password_from(0),
        Some(Program::Flag(flag)) if argument.starts_with(flag) && !argument.starts_with("-pass") => password_from(2),
        Some(Program::Login(flag, separator)) if previous == flag || (flag.is_empty() && argument.contains('@')) => {
            let after_user = argument.find(separator).filter(|_| !argument.starts_with(['@', '/']));
            after_user.and_then(|at| password_from(at + 1))
        }
        Some(Program::Curl)
            if is_user_flag(previous) || argument.starts_with("-u") || argument.starts_with("--user=") =>
        {
            argument.find(':').filter(|_| !argument.contains("://")).and_then(|colon| password_from(colon + 1))
        }
        _ => None,
    };
    by_program.or_else(|| {
        let is_named =
            (is_flag(previous) || matches!(previous, "requirepass" | "masterauth")) && !argument.starts_with("--");
        let kind = is_named.then(|| classify(previous, Place::Setting))??;
        // The flag may be a switch, and this the next flag.
        let is_next_flag =
            argument.starts_with('-') && (argument.contains('=') || !is_secret(Kind::Possible, argument));
        secret_start(kind, argument).filter(|_| !is_next_flag)
    })
}

/// `-u` may end a group of short flags.
pub fn is_user_flag(flag: &str) -> bool {
    matches!(flag, "--user" | "--proxy-user" | "-U")
        || (flag.starts_with('-') && !flag.starts_with("--") && flag.ends_with('u'))
}
