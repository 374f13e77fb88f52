//! A hash table for tens of millions of deleted keys. Nearly every look-up in one so large misses the processor's cache. A general
//! table waits for each miss in turn; this takes keys a batch at a time, and asks for many of their slots before it uses any.

use std::hint::black_box;

use crate::fingerprint::Fingerprint;

/// The slots of this many keys fit in the first-level cache.
const KEYS_AT_ONCE: usize = 128;
/// No key has this fingerprint, as no two keys share one.
const EMPTY: Fingerprint = [0; 2];

/// A fingerprint, and then its value. As an array of zeros, a new table needs no filling.
type Slot = [u64; 3];

/// Each key is in the first free slot from its home on. At most two thirds of the slots are taken.
#[derive(Default)]
pub struct DeletedKeys {
    slots: Vec<Slot>,
    count: usize,
}

impl DeletedKeys {
    fn slots_for(keys: usize) -> usize {
        keys.saturating_add(keys / 2 + 1)
    }

    /// The size of a table with room for this many keys.
    pub fn bytes_for(keys: usize) -> usize {
        Self::slots_for(keys).saturating_mul(size_of::<Slot>())
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.slots.as_slice())
    }

    /// The room to ask [`Self::make_room`] for, if `more` keys may not fit.
    pub fn room_needed(&self, more: usize) -> Option<usize> {
        (Self::slots_for(self.count + more) > self.slots.len()).then(|| self.count + more.max(self.count / 2))
    }

    pub fn make_room(&mut self, keys: usize) {
        let old = std::mem::replace(&mut self.slots, vec![[0; 3]; Self::slots_for(keys.max(self.count))]);
        for slot in old.into_iter().filter(|slot| slot[..2] != EMPTY) {
            let at = self.place(&[slot[0], slot[1]]);
            self.slots[at] = slot;
        }
    }

    fn home(&self, key: &Fingerprint) -> usize {
        ((u128::from(key[0]) * self.slots.len() as u128) >> 64) as usize
    }

    /// The key's slot, or the empty one that it would take.
    fn place(&self, key: &Fingerprint) -> usize {
        let mut at = self.home(key);
        while self.slots[at][..2] != *key && self.slots[at][..2] != EMPTY {
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
        at
    }

    /// A key's search often ends a slot or two past its home, in the next line of the cache.
    fn bring_into_cache(&self, keys: &[Fingerprint]) {
        let last = self.slots.len() - 1;
        let touch = |home: usize| self.slots[home][0] ^ self.slots[last.min(home + 2)][2];
        black_box(keys.iter().fold(0, |seen, key| seen ^ touch(self.home(key))));
    }

    /// Raises each key's value to at least `value`. With `adds`, a key that is not here is added, and there must be room.
    pub fn raise(&mut self, keys: &[Fingerprint], value: i64, adds: bool) {
        if self.slots.is_empty() {
            return;
        }
        for keys in keys.chunks(KEYS_AT_ONCE) {
            self.bring_into_cache(keys);
            for key in keys {
                let at = self.place(key);
                let slot = &mut self.slots[at];
                if slot[..2] == *key {
                    slot[2] = slot[2].cast_signed().max(value).cast_unsigned();
                } else if adds {
                    *slot = [key[0], key[1], value.cast_unsigned()];
                    self.count += 1;
                }
            }
        }
    }

    /// For each key, whether it is absent or has a value below `limit`.
    pub fn are_below(&self, keys: &[Fingerprint], limit: i64) -> Vec<bool> {
        if self.slots.is_empty() {
            return vec![true; keys.len()];
        }
        let mut answers = Vec::with_capacity(keys.len());
        for keys in keys.chunks(KEYS_AT_ONCE) {
            self.bring_into_cache(keys);
            answers.extend(keys.iter().map(|key| {
                let slot = self.slots[self.place(key)];
                slot[..2] != *key || slot[2].cast_signed() < limit
            }));
        }
        answers
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::fingerprint::fingerprint;

    #[test]
    fn it_answers_as_a_general_table_does_while_it_grows() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let (mut table, mut expected) = (DeletedKeys::default(), HashMap::new());
        let all: Vec<_> = (0..3_000_u32).map(|number| fingerprint(&number.to_le_bytes())).collect();
        for round in 0..60 {
            let keys: Vec<_> = (0..rng.usize(..200)).map(|_| all[rng.usize(..all.len())]).collect();
            let (value, adds) = (rng.i64(-5..5), round % 3 != 0);
            if let Some(room) = table.room_needed(keys.len()).filter(|_| adds) {
                table.make_room(room);
            }
            table.raise(&keys, value, adds);
            for key in keys {
                if adds || expected.contains_key(&key) {
                    expected.entry(key).and_modify(|known| *known = value.max(*known)).or_insert(value);
                }
            }
            let limit = rng.i64(-5..5);
            let below: Vec<_> = all.iter().map(|key| expected.get(key).is_none_or(|value| *value < limit)).collect();
            assert_eq!(table.are_below(&all, limit), below, "round {round}");
        }
    }
}
