//! The commands of Redis's that work on data, and that nextid lacks.
//!
//! phpredis turns `ERR unknown command` into `false`, which casts to 0. So a command whose reply could be
//! taken for a number gets a prefix of its own. Any other keeps Redis's error, which clients' probes expect.

use super::call::is;
use crate::server::refusal::{Code, Refusal};

/// Commands, and what works instead.
const UNSUPPORTED: [(&str, &str); 7] = [
    ("incrbyfloat hincrbyfloat", "counters are integers, so use INCRBY or HINCRBY"),
    ("getex getdel getrange strlen hgetex hgetdel hstrlen", "use GET or HGET"),
    ("mset msetnx hsetex", "use SET, SETNX or HSET for each counter"),
    ("hlen hkeys hvals hscan hrandfield", "use HGETALL"),
    ("zincrby zscore zmscore", "use HINCRBY and HGET"),
    ("eval_ro evalsha_ro fcall fcall_ro", "use EVAL or EVALSHA"),
    (
        "append setrange setbit getbit bitcount bitpos bitfield lpush lpushx rpush rpushx lpop rpop blpop \
         brpop lmove blmove rpoplpush brpoplpush lindex llen lpos lrange sadd scard smembers spop \
         srandmember zadd zcard zcount zpopmax zpopmin zrange zrangebyscore zrank zrevrange zrevrank \
         pfadd pfcount xadd xlen",
        "it holds only counters, so use INCR for a number, and keep other data in Redis",
    ),
];

/// The refusal of this command, if it is one of them.
#[cold]
pub fn unsupported(command: &[u8]) -> Option<Refusal> {
    UNSUPPORTED.iter().find_map(|(names, advice)| {
        let name = names.split(' ').find(|name| is(command, name))?.to_uppercase();
        Some(Code::Unsupported.because(format!("nextid has no {name}; {advice}")))
    })
}
