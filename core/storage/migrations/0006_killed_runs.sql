-- 1 if the run was killed or interrupted. Its outcome is 'failed'.
ALTER TABLE ledger ADD COLUMN killed INTEGER NOT NULL DEFAULT 0;
