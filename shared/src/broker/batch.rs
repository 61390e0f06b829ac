//! Splitting a slice into batches that are limited by count and size.

/// Splits `items` into batches of at most `max_count` items and `max_bytes` bytes. An item that is larger than
/// `max_bytes` forms a batch by itself.
pub fn split_into_batches<T>(
    mut items: &[T],
    max_count: usize,
    max_bytes: usize,
    get_size: impl Fn(&T) -> usize,
) -> Vec<&[T]> {
    let mut batches = Vec::new();
    while !items.is_empty() {
        let mut total_bytes = 0;
        let within_limits = items.iter().take(max_count).take_while(|item| {
            total_bytes += get_size(item);
            total_bytes <= max_bytes
        });
        let (batch, remainder) = items.split_at(within_limits.count().max(1));
        batches.push(batch);
        items = remainder;
    }
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_respect_both_limits_and_isolate_an_oversized_item() {
        let batches = split_into_batches(&[1, 1, 1, 1, 9, 2, 50, 3], 3, 10, |size| *size);
        assert_eq!(batches, [&[1, 1, 1][..], &[1, 9], &[2], &[50], &[3]]);
    }
}
