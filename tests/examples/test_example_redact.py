def test_the_answer_quotes_the_file_without_its_address(examples, spawn, tmp_path):
    (tmp_path / "mail").mkdir()
    (tmp_path / "mail/one.txt").write_text("The refund was asked for by ana@example.com today.\n")

    answer, _ = spawn(examples / "redact.py", "mail", "Who asked for a refund?").communicate()

    assert "asked for by [email] today" in answer and "example.com" not in answer
