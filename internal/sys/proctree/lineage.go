package proctree

// An identity tells a process from earlier and later ones with the same ID.
type identity struct {
	pid  int
	born int64 // in milliseconds
}

// offspring returns the descendants of parent, other than the trees of [Run]. The function lists the processes
// that name an ID as their parent's. Windows keeps that ID after the parent has gone, and gives it to
// another, so a process that is older than its supposed parent is someone else's.
func offspring(parent identity, naming func(pid int) []identity) []identity {
	found := []identity{parent}
	seen := map[int]bool{parent.pid: true}
	for i := 0; i < len(found); i++ { // the list grows meanwhile
		for _, child := range naming(found[i].pid) {
			if child.born >= found[i].born && !seen[child.pid] && !isRoot(child.pid) {
				seen[child.pid] = true
				found = append(found, child)
			}
		}
	}
	return found[1:]
}
