//! Limits that several processes share. Each has a row in the table `pots` with what it has used and holds.

use rusqlite::TransactionBehavior::Immediate;
use rusqlite::params;

use super::{LazyStore, Result, Store};
use crate::base::home::Home;
use crate::base::ids::RunId;
use crate::base::record::now_ms;
use crate::base::spend::{Balance, PerLimit};

/// One process's access to the shared budget called `name`.
pub struct SharedBudget {
    store: LazyStore,
    name: String,
    member: RunId,
}

fn decode(json: String) -> Result<PerLimit<u64>> {
    let [budget, tokens, calls, agents] = serde_json::from_str(&json)?;
    Ok(PerLimit { budget, tokens, calls, agents })
}

fn encode(PerLimit { budget, tokens, calls, agents }: PerLimit<u64>) -> Result<String> {
    Ok(serde_json::to_string(&[budget, tokens, calls, agents])?)
}

impl SharedBudget {
    pub fn new(home: &Home, name: String, member: RunId) -> Self {
        Self { store: LazyStore::new(Store::path(home)), name, member }
    }

    /// Counts what a member whose process is gone still held as used. Returns whether it held anything.
    pub fn charge_holds(&self) -> Result<bool> {
        let none = PerLimit::default();
        self.update(|_, Balance { used, held }| (Balance { used: used + held, held: none }, held != none))
    }

    /// Calls `decide` with the other members' total balance and this member's, and stores the balance that it
    /// returns for this member. No other member decides in between.
    pub fn update<T>(&self, decide: impl FnOnce(Balance, Balance) -> (Balance, T)) -> Result<T> {
        self.store.get()?.transaction(Immediate, |db| {
            let (mut others, mut own) = (Balance::default(), Balance::default());
            let mut select = db.prepare_cached("SELECT member = ?, used, held FROM pots WHERE pot = ?")?;
            let mut rows = select.query([self.member.as_str(), &self.name])?;
            while let Some(row) = rows.next()? {
                let sum = if row.get(0)? { &mut own } else { &mut others };
                sum.used = sum.used + decode(row.get(1)?)?;
                sum.held = sum.held + decode(row.get(2)?)?;
            }
            let (new, decided) = decide(others, own);
            if new != own {
                let (used, held) = (encode(new.used)?, encode(new.held)?);
                let values = params![self.name, self.member.as_str(), now_ms() as i64, used, held];
                db.execute("INSERT OR REPLACE INTO pots VALUES (?, ?, ?, ?, ?)", values)?;
            }
            Ok(decided)
        })
    }
}
