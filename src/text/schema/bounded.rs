//! Runs the validator within limits on its steps, memory, stack and time.
//!
//! A short schema can demand work that grows exponentially with an answer's depth, and the validator
//! has no way to stop. So it reads the answer through [`Counted`] nodes, which count each access and
//! unwind its stack once a limit is passed.

use std::borrow::Cow;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{iter, ptr, slice, thread};

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, Node, NodeIdentity, Object, SerdeJson, cmp, unique};
use serde_json::{Map, Number, Value};

pub const MAX_TIME: Duration = Duration::from_secs(3);
const MAX_STEPS: usize = 10_000_000;
const STACK_BYTES: usize = 16 << 20;

/// What the work on this thread may still use.
#[derive(Clone, Copy)]
struct Allowance {
    steps: usize,
    errors: usize,
    /// An address near the start of the stack.
    stack_start: usize,
    until: Instant,
}

thread_local!(static LEFT: Cell<Option<Allowance>> = const { Cell::new(None) });

/// What the stack is unwound with.
struct Exhausted;

/// The result of `work`, or `None` if it passes a limit. It may build `errors` validation errors.
///
/// It runs on a thread of its own, since one match of a regular expression cannot be interrupted. A
/// thread that is given up ends at its next step.
pub fn run<T: Send + 'static>(errors: usize, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (done, result) = mpsc::channel();
    let until = Instant::now() + MAX_TIME;
    let counted = move || {
        LEFT.set(Some(Allowance { steps: MAX_STEPS, errors, stack_start: stack_address(), until }));
        done.send(panic::catch_unwind(AssertUnwindSafe(work))).ok();
    };
    thread::Builder::new().stack_size(STACK_BYTES).spawn(counted).ok()?;
    match result.recv_timeout(MAX_TIME) {
        Ok(Ok(value)) => Some(value),
        Ok(Err(panic)) if !panic.is::<Exhausted>() => panic::resume_unwind(panic),
        Ok(Err(_)) | Err(_) => None,
    }
}

fn stack_address() -> usize {
    let local = 0_u8;
    ptr::from_ref(std::hint::black_box(&local)).addr()
}

/// Counts one step, which builds this many errors.
fn spend(errors: usize) {
    let Some(left) = LEFT.get() else { return };
    if left.steps == 0
        || left.errors < errors
        || left.stack_start.abs_diff(stack_address()) > STACK_BYTES / 2
        || Instant::now() > left.until
    {
        panic::resume_unwind(Box::new(Exhausted));
    }
    LEFT.set(Some(Allowance { steps: left.steps - 1, errors: left.errors - errors, ..left }));
}

/// The validator's name for JSON that is read through [`Counted`].
pub struct CountedJson;

impl Json for CountedJson {
    type Node<'a> = Counted<'a, Value>;
    type PreparedKey = String;
    type StringBuffer = ();

    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), string: &str, visit: impl FnOnce(Self::Node<'_>) -> T) -> T {
        visit(Counted(&Value::from(string)))
    }
}

/// A value, an object or an array of the answer.
pub struct Counted<'a, T>(pub &'a T);

impl<T> Clone for Counted<'_, T> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<'a, T> Counted<'a, T> {
    fn read(&self) -> &'a T {
        spend(0);
        self.0
    }
}

impl<'a> Node<'a, CountedJson> for Counted<'a, Value> {
    type Object = Counted<'a, Map<String, Value>>;
    type Array = Counted<'a, Vec<Value>>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.read().as_object().map(Counted)
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.read().as_array().map(Counted)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.read().as_str().map(Cow::Borrowed)
    }

    fn as_number(&self) -> Option<&'a Number> {
        self.read().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.read().as_bool()
    }

    fn is_null(&self) -> bool {
        self.read().is_null()
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&self.read())
    }

    fn equals_value(&self, expected: &Value) -> bool {
        cmp::equal(self.read(), expected)
    }

    /// The validator calls this for each error that it builds.
    fn to_value(&self) -> Cow<'a, Value> {
        spend(1);
        Cow::Borrowed(self.0)
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Node::<SerdeJson>::identity(&self.read())
    }
}

type Member<'a> = (&'a str, Counted<'a, Value>);

impl<'a> Object<'a, CountedJson> for Counted<'a, Map<String, Value>> {
    type Node = Counted<'a, Value>;
    type MemberName = &'a str;
    type MembersIter = iter::Map<serde_json::map::Iter<'a>, fn((&'a String, &'a Value)) -> Member<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<Self::Node> {
        self.read().get(key).map(Counted)
    }

    fn members(&self) -> Self::MembersIter {
        self.read().iter().map(|(name, value)| (name, Counted(value)))
    }
}

impl<'a> Array<'a, CountedJson> for Counted<'a, Vec<Value>> {
    type Node = Counted<'a, Value>;
    type ElementsIter = iter::Map<slice::Iter<'a, Value>, fn(&'a Value) -> Self::Node>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.read().iter().map(Counted)
    }

    fn is_unique(&self) -> bool {
        unique::is_unique(self.read())
    }
}
