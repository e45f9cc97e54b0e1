package glassroom

// Volume is a host folder that sandboxes share live, and whose content is in no snapshot.
type Volume struct {
	// ID tells volumes apart across a restore, where Source may differ.
	ID string
	// Source is a folder that only sandboxes and their server touch. It may lie in
	// the state folder, and nothing in it is hidden.
	Source string
	// Target is the absolute path inside. It is made if it is missing.
	Target string
	// Ledger is the file that counts the bytes of all volumes with one Quota.
	Ledger string
	// Quota bounds that count.
	Quota int64
}
