//! Limits that several processes share: each publishes what it has used and holds.

use rusqlite::{TransactionBehavior, params};

use super::{Error, Store};
use crate::base::home::Home;
use crate::base::ids::RunId;
use crate::base::record::now_ms;

/// A number for each limit.
type Amounts = [u64; 4];

/// One process's seat at a pot.
pub struct Pot {
    home: Home,
    store: Option<Store>,
    name: String,
    member: RunId,
}

fn sum(one: Amounts, other: Amounts) -> Amounts {
    std::array::from_fn(|limit| one[limit].saturating_add(other[limit]))
}

impl Pot {
    pub fn new(home: Home, name: String, member: RunId) -> Self {
        Self { home, store: None, name, member }
    }

    /// Calls `decide` with what the other members have used and hold, and publishes what it returns
    /// for this one. No other member decides in between.
    pub fn update<T>(
        &mut self,
        decide: impl FnOnce(Amounts, Amounts) -> (Amounts, Amounts, T),
    ) -> Result<T, Error> {
        self.revise(|others, _| decide(others.0, others.1))
    }

    /// Ends the seat of a member whose process is gone: what it still held counts as used.
    /// Returns whether it held anything.
    pub fn retire(&mut self) -> Result<bool, Error> {
        self.revise(|_, (used, held)| (sum(used, held), Amounts::default(), held != Amounts::default()))
    }

    fn revise<T>(
        &mut self,
        revise: impl FnOnce((Amounts, Amounts), (Amounts, Amounts)) -> (Amounts, Amounts, T),
    ) -> Result<T, Error> {
        let store = match &mut self.store {
            Some(store) => store,
            closed => closed.insert(Store::open(&self.home)?),
        };
        let step = store.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut sides = [(Amounts::default(), Amounts::default()); 2];
        let mut select = step.prepare_cached("SELECT member = ?, used, held FROM pots WHERE pot = ?")?;
        let mut rows = select.query([self.member.as_str(), &self.name])?;
        while let Some(row) = rows.next()? {
            let (used, held) = &mut sides[usize::from(row.get::<_, bool>(0)?)];
            *used = sum(*used, serde_json::from_str(&row.get::<_, String>(1)?)?);
            *held = sum(*held, serde_json::from_str(&row.get::<_, String>(2)?)?);
        }
        drop(rows);
        drop(select);
        let (used, held, decided) = revise(sides[0], sides[1]);
        if (used, held) != sides[1] {
            let (used, held) = (serde_json::to_string(&used)?, serde_json::to_string(&held)?);
            let values = params![self.name, self.member.as_str(), now_ms() as i64, used, held];
            step.execute("INSERT OR REPLACE INTO pots VALUES (?, ?, ?, ?, ?)", values)?;
        }
        step.commit()?;
        Ok(decided)
    }
}
