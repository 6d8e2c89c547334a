//! The README's example is the one that the crate ships.

#[test]
fn the_readme_shows_the_example() {
    let program = include_str!("../../examples/durable_log.rs");
    let program = &program[program.find("use ").unwrap()..program.find("\n#[test]").unwrap()];
    let block = format!("```rust\n{program}```");
    let readme = include_str!("../../README.md");
    assert!(readme.contains(&block), "README.md lacks:\n{block}");
}
