//! A primary and its asynchronous replica, on each kind of database.

use super::*;

pub enum Pair {
    Postgres { primary: Postgres, replica: Postgres, pooler: Option<PgBouncer> },
    Mysql { primary: Mysql, replica: Mysql },
}

impl Pair {
    pub fn postgres(pooled: bool) -> Self {
        let primary = Postgres::new();
        let replica = primary.asynchronous_standby();
        let pooler = pooled.then(|| PgBouncer::to(&primary));
        Self::Postgres { primary, replica, pooler }
    }

    pub fn mysql(flavor: Flavor) -> Self {
        let primary = Mysql::primary(flavor);
        Self::Mysql { replica: primary.replica(), primary }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Postgres { pooler: Some(pooler), .. } => pooler.url(),
            Self::Postgres { primary, replica, .. } => {
                primary.url().replace("/postgres", &format!(",127.0.0.1:{}/postgres", replica.port))
            }
            Self::Mysql { primary, replica } => mysql_url(&[primary.port, replica.port]),
        }
    }

    /// The replica gets all commits so far, and none of the later ones.
    pub fn start_lagging(&self) {
        match self {
            Self::Postgres { primary, replica, .. } => {
                replica.catch_up_with(primary);
                replica.stop_replication();
            }
            Self::Mysql { primary, replica } => {
                replica.catch_up_with(primary);
                replica.stop_receiving();
            }
        }
    }

    /// Kills the primary, and promotes the replica.
    pub fn fail_over(&mut self) {
        match self {
            Self::Postgres { primary, .. } => primary.stop(),
            Self::Mysql { primary, .. } => primary.stop(),
        }
        self.promote();
    }

    /// Ends the writes to the primary, and promotes the replica once it has every commit.
    pub fn switch_over(&mut self) {
        match self {
            Self::Postgres { primary, .. } => primary.shut_down(),
            Self::Mysql { primary, replica } => {
                primary.set_read_only(true);
                replica.catch_up_with(primary);
            }
        }
        self.promote();
    }

    fn promote(&self) {
        match self {
            Self::Postgres { replica, pooler, .. } => {
                replica.promote();
                if let Some(pooler) = pooler {
                    pooler.lead_to(replica);
                }
            }
            Self::Mysql { replica, .. } => replica.promote(),
        }
    }
}
