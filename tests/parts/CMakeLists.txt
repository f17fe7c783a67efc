weft_add_test(parts_test INTERNAL LABEL parts SOURCES
  barriers.cpp chunks.cpp closer.cpp completer.cpp conversation.cpp conversation_table.cpp credit.cpp front.cpp
  id_table.cpp inbox.cpp initiator.cpp keepalive.cpp matcher.cpp operations.cpp outbox.cpp paths.cpp responder.cpp
  sender.cpp sessions.cpp submitter.cpp write_through.cpp)
