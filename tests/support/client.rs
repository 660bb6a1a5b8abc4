//! A blocking RESP client that hides nothing of a reply.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use super::process::PATIENCE;

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Integer(i64),
    Simple(String),
    Bulk(String),
    Error(String),
    Null,
    /// Maps too, flattened.
    List(Vec<Reply>),
}

impl Reply {
    /// Of either type, and none for an error.
    pub fn ids(&self) -> Vec<u64> {
        match self {
            Self::Integer(id) => vec![*id as u64],
            Self::Bulk(id) => vec![id.parse().unwrap()],
            Self::List(items) => items.iter().flat_map(Self::ids).collect(),
            _ => Vec::new(),
        }
    }

    pub fn is_loading(&self) -> bool {
        matches!(self, Self::Error(error) if error.starts_with("LOADING"))
    }

    pub fn text(&self) -> String {
        if let Self::Bulk(text) = self { text.clone() } else { self.to_string() }
    }

    #[track_caller]
    pub fn items(self) -> Vec<Self> {
        if let Self::List(items) = self { items } else { panic!("{self} is no list") }
    }
}

/// Such as `[1, "2", OK, nil, -ERR no]`.
impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => write!(f, "{number}"),
            Self::Simple(text) => write!(f, "{text}"),
            Self::Bulk(text) => write!(f, "\"{text}\""),
            Self::Error(text) => write!(f, "-{text}"),
            Self::Null => write!(f, "nil"),
            Self::List(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

pub struct Client<S = TcpStream>(pub BufReader<S>);

impl Client {
    pub fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        Ok(Self::over(stream))
    }
}

impl<S: Read + Write> Client<S> {
    pub fn over(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    pub fn read(&mut self) -> io::Result<Reply> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        let (kind, rest) =
            line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?.split_at(1);
        let count = || rest.parse::<usize>().unwrap();
        Ok(match kind {
            "+" => Reply::Simple(rest.into()),
            "-" => Reply::Error(rest.into()),
            ":" => Reply::Integer(rest.parse().unwrap()),
            _ if kind == "_" || rest == "-1" => Reply::Null,
            "$" | "=" => {
                let mut data = vec![0; count() + 2];
                self.0.read_exact(&mut data)?;
                Reply::Bulk(String::from_utf8_lossy(&data[..count()]).into())
            }
            "*" | "~" | ">" => Reply::List(self.read_many(count())?),
            "%" => Reply::List(self.read_many(count() * 2)?),
            _ => panic!("not RESP: {line:?}"),
        })
    }

    pub fn read_many(&mut self, count: usize) -> io::Result<Vec<Reply>> {
        (0..count).map(|_| self.read()).collect()
    }

    /// Sends words that are separated by spaces.
    pub fn try_call(&mut self, command: &str) -> io::Result<Reply> {
        self.send(request(command))?;
        self.read()
    }

    #[track_caller]
    pub fn call(&mut self, command: &str) -> Reply {
        self.try_call(command).unwrap()
    }

    /// Sends all the commands before it reads a reply, and returns their replies.
    #[track_caller]
    pub fn pipeline(&mut self, commands: impl IntoIterator<Item = String>) -> Vec<Reply> {
        let requests: Vec<_> = commands.into_iter().map(|command| request(&command)).collect();
        self.send(requests.concat()).unwrap();
        self.read_many(requests.len()).unwrap()
    }

    #[track_caller]
    pub fn id(&mut self, tag: &str) -> u64 {
        let reply = self.call(&format!("NEXTID {tag}"));
        *reply.ids().first().unwrap_or_else(|| panic!("{reply} is no ID"))
    }

    #[track_caller]
    pub fn map(&mut self, command: &str) -> BTreeMap<String, String> {
        self.call(command).items().chunks(2).map(|pair| (pair[0].text(), pair[1].text())).collect()
    }

    /// One figure from `INFO`.
    pub fn info(&mut self, name: &str) -> u64 {
        let text = self.call("INFO").text();
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.parse().ok())
            .unwrap()
    }

    /// Each line is `command => reply`, and `…` in the reply stands for any text.
    #[track_caller]
    pub fn expect(&mut self, script: &str) {
        for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (command, expected) = line.split_once(" => ").unwrap();
            let reply = self.call(command.trim()).to_string();
            assert!(matches(expected, &reply), "{command}\n  gave {reply}\n  not  {expected}");
        }
    }

    pub fn is_closed(&mut self) -> bool {
        use io::ErrorKind::{TimedOut, WouldBlock};
        self.read().is_err_and(|error| !matches!(error.kind(), TimedOut | WouldBlock))
    }
}

/// Sends the command to each client's server at the same moment, and returns their replies.
#[track_caller]
pub fn race<const N: usize>(clients: &mut [Client; N], command: &str) -> [Reply; N] {
    clients.iter_mut().for_each(|client| client.send(request(command)).unwrap());
    clients.each_mut().map(|client| client.read().unwrap())
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('…') else { return pattern == text };
    let rest = text.strip_prefix(head);
    rest.is_some_and(|rest| {
        (0..=rest.len()).any(|at| rest.get(at..).is_some_and(|rest| matches(tail, rest)))
    })
}

/// Spaces separate the words, except between backticks.
pub fn request(command: &str) -> String {
    let mut is_quoted = false;
    let words = command.split(|letter| {
        is_quoted ^= letter == '`';
        letter == ' ' && !is_quoted
    });
    let words = words.map(|word| word.trim_matches('`'));
    let words: Vec<_> = words.map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
    format!("*{}\r\n{}", words.len(), words.concat())
}
