-- The master's signature on each entry that proves a CPU or names its TPM.
-- New columns, unlike a new table, fall under the rights that roles already have.

ALTER TABLE cpus ADD COLUMN root_key_voucher TEXT;
ALTER TABLE cpus ADD COLUMN tpm_voucher TEXT;
ALTER TABLE verifiers ADD COLUMN voucher TEXT;
