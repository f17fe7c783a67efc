weft_add_test(networks_test LABEL networks SOURCES site.cpp idle.cpp paths.cpp)
weft_add_test(link_seam_test INTERNAL LABEL networks SOURCES seam.cpp ../datagram/talker.cpp)
