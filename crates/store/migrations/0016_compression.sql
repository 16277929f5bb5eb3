-- A large commit stays in its row if it then fits a page, which spares it the rows and the index of a TOAST table.
ALTER TABLE log ALTER events SET STORAGE MAIN;

-- The default method takes ten times as long. A server that was built without LZ4 keeps it.
DO $$ BEGIN
    ALTER TABLE log ALTER events SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;
