//! A map from a type to one lazily created value of that type.

use std::any::Any;
use std::sync::OnceLock;

/// An append-only linked list, so that a lookup takes no lock and can return a plain reference.
#[derive(Default)]
pub struct Extensions(OnceLock<Box<Node>>);

struct Node {
    value: Box<dyn Any + Send + Sync>,
    next: Extensions,
}

impl Extensions {
    pub fn get_or_default<T: Default + Send + Sync + 'static>(&self) -> &T {
        let mut list = self;
        loop {
            let node = list.0.get_or_init(|| Box::new(Node { value: Box::new(T::default()), next: Self::default() }));
            match node.value.downcast_ref() {
                Some(value) => return value,
                None => list = &node.next,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[test]
    fn each_type_has_one_value() {
        let extensions = Extensions::default();
        *extensions.get_or_default::<Mutex<u32>>().lock() += 1;
        extensions.get_or_default::<Mutex<String>>().lock().push('a');
        *extensions.get_or_default::<Mutex<u32>>().lock() += 1;
        assert_eq!(*extensions.get_or_default::<Mutex<u32>>().lock(), 2);
        assert_eq!(*extensions.get_or_default::<Mutex<String>>().lock(), "a");
    }
}
