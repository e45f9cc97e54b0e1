package sandboxtest

// MainJob does what Glassroom is for, with a program that runs the rest of its
// arguments in a sandbox: a change waits for review, a secret stays hidden, and
// both are recorded.
func (h *Host) MainJob(program string, args ...string) {
	h.T.Helper()
	h.Write(".env", "KEY=secret")
	h.Write("note", "first\n")
	h.Start(h.Command(program, append(args, "sh", "-c", "cat .env; echo second >> note; cat note")...)).Wait().
		OK().Prints("first\nsecond").Says("changed  1 file")
	if h.Read("note") != "first\n" {
		h.T.Fatal("the change did not wait for review")
	}
	h.Glassroom("log", "--blocked").OK().Says(".env")
	h.Glassroom("apply").OK()
	if h.Read("note") != "first\nsecond\n" {
		h.T.Fatal("the change was not applied")
	}
}
