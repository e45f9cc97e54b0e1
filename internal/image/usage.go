package image

// Usage estimates the bytes that the store takes: each layer once as it is stored, and once unpacked.
func (s *Store) Usage() (int64, error) {
	records, err := s.records()
	if err != nil {
		return 0, err
	}
	var total int64
	counted := map[string]bool{}
	// What a pulled layer unpacks to shows only in the size of a root that has it.
	beyondWeight := map[string]int64{}
	for _, r := range records {
		ids, pulled := rootIDs(r.Layers), ""
		for n, l := range r.Layers {
			if !counted[l.Digest.Hex] {
				counted[l.Digest.Hex] = true
				total += l.Size + l.weight()
			}
			if l.Unpacked == 0 {
				pulled = ids[n+1]
			}
		}
		if size, err := s.rootSize(ids[len(r.Layers)]); err == nil {
			beyondWeight[pulled] = max(beyondWeight[pulled], size-totalWeight(r.Layers))
		}
	}
	for _, size := range beyondWeight {
		total += size
	}
	return total, nil
}
