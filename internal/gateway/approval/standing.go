package approval

// Approve answers Always for a scope, whether or not a request waits. where says for the record how the answer came.
func (q *Queue) Approve(scope, where string) {
	if q == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.standing[scope] = Always
	q.resolve(answered(Always, where), func(w *waiter) bool { return w.Scope == scope })
}
